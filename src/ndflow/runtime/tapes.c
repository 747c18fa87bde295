/* What a compiled gradient keeps: its stack of values, the shadows of storages, and checkpoints.
 * transforms/autodiff/structured/reverse/ says how they are used. */
#include "frames.h"

#include <stdatomic.h>

enum { GOES_ON, FIRST_CHECKPOINT, CHECKPOINT };

static atomic_llong most_held, checkpoints; /* since tests last asked */

static void *resized(Frame *frame, void *old, int64_t used, int64_t bytes) {
    void *memory = allocate_block(frame, bytes, MEMORY);
    if (memory && used) memcpy(memory, old, used);
    if (memory) release_block(frame, old);
    return memory;
}

/* The same memory if it has room for one more item, or else more. */
static void *with_room(Frame *frame, void *items, int64_t count, int64_t size) {
    int fits = items && block_of(items)->capacity >= (count + 1) * size;
    return fits ? items : resized(frame, items, count * size, 2 * count * size + 1024);
}

static int64_t add_reference(Frame *frame, References *list, void *reference) {
    void **items = with_room(frame, list->items, list->count, sizeof *items);
    if (!items) return RAISED;
    (list->items = items)[list->count++] = reference;
    if (reference) block_of(reference)->references++;
    return DONE;
}

/* The lowest address of a storage, and its bytes. */
static char *extent_of(void *reference, int64_t *bytes) {
    Block *block = block_of(reference);
    if (block->kind != INPUT) return *bytes = block->capacity, reference;
    PyArrayObject *array = (PyArrayObject *)block->owner;
    char *start = PyArray_BYTES(array);
    *bytes = PyArray_ITEMSIZE(array);
    for (int i = 0; i < PyArray_NDIM(array); i++) {
        if (!PyArray_DIM(array, i)) return *bytes = 0, PyArray_BYTES(array);
        npy_intp reach = (PyArray_DIM(array, i) - 1) * PyArray_STRIDE(array, i);
        start += Py_MIN(reach, 0);
        *bytes += Py_ABS(reach);
    }
    return start;
}

/* The stack */

/* Returns its new top. */
char *grow_stack(Frame *frame, char *top, int64_t room) {
    int64_t used = top - frame->stack, bytes = 2 * used + room + 4096;
    if (!frame->wave) bytes = Py_MAX(bytes, frame->kernel->stack_bytes);
    if (!(top = resized(frame, frame->stack, used, bytes))) return NULL;
    frame->stack = top;
    frame->stack_end = top + bytes;
    if (!frame->wave) frame->kernel->stack_bytes = Py_MIN(bytes, 2 * used + (64 << 20));
    return top + used;
}

/* For a reference that is pushed. A block counts once, however often that happens. */
int64_t tape_reference(Frame *frame, void *reference) {
    if (reference && !block_of(reference)->is_taped) {
        block_of(reference)->is_taped = 1;
        frame->taped_bytes += block_of(reference)->capacity;
    }
    return add_reference(frame, &frame->tape.taped, reference);
}

/* For one that is popped, and that the caller takes over. */
void untape_reference(Frame *frame) {
    void *reference = frame->tape.taped.items[--frame->tape.taped.count];
    if (!reference || !block_of(reference)->is_taped) return;
    frame->tape.most = Py_MAX(frame->tape.most, frame->taped_bytes);
    block_of(reference)->is_taped = 0;
    frame->taped_bytes -= block_of(reference)->capacity;
}

/* Of two copies that one place has saved in turn, the one to keep. The caller holds it in place of the last. */
void *either_copy(Frame *frame, void *last, void *copy, int64_t bytes) {
    if (last && block_of(last)->capacity >= bytes && !memcmp(last, copy, bytes)) return last;
    block_of(copy)->references++;
    return release_block(frame, last), copy;
}

void count_tape(Frame *frame) {
    int64_t bytes = frame->tape.most + (frame->stack_end - frame->stack);
    if (bytes > atomic_load(&most_held)) atomic_store(&most_held, bytes);
}

/* Shadows */

void clear_shadows(Frame *frame) {
    Tape *tape = &frame->tape;
    while (tape->shadow_count) release_block(frame, tape->shadows[--tape->shadow_count].memory);
    tape->enrolled = frame->taped_bytes = 0;
}

/* A replay gives its storages the numbers that they had the first time, and so the same shadows. */
int64_t enrol(Frame *frame, void *reference) {
    Tape *tape = &frame->tape;
    if (tape->enrolled == tape->shadow_count) {
        Shadow *shadows = tape->enrolled == UINT32_MAX ? no_memory(frame, tape->enrolled * sizeof(Shadow))
                                                       : with_room(frame, tape->shadows, tape->enrolled, sizeof(Shadow));
        if (!shadows) return RAISED;
        (tape->shadows = shadows)[tape->shadow_count++].memory = NULL;
    }
    extent_of(reference, &tape->shadows[tape->enrolled].bytes);
    block_of(reference)->number = (uint32_t)tape->enrolled++;
    return DONE;
}

int64_t enrolled(Frame *frame) { return frame->tape.enrolled; }

/* The reference is NULL for an alternative that a variable does not hold. */
int64_t identify(Frame *frame, void *reference, char *address) { return reference ? block_of(reference)->number : 0; }

int64_t locate_element(Frame *frame, void *reference, char *address) {
    int64_t bytes;
    return reference ? address - extent_of(reference, &bytes) : 0;
}

void *shadow_of(Frame *frame, int64_t number) {
    Shadow *shadow = frame->tape.shadows + number;
    if (!shadow->memory && (shadow->memory = allocate_block(frame, shadow->bytes, MEMORY))) memset(shadow->memory, 0, shadow->bytes);
    return shadow->memory;
}

/* The backward pass has got to where a storage was made. The caller takes over the reference to its shadow. */
void *retire(Frame *frame, int64_t number) {
    void *memory = frame->tape.shadows[number].memory;
    return frame->tape.shadows[number].memory = NULL, memory;
}

/* Checkpoints */

/* In front of a loop, which calls `drop_iteration` after each iteration once the tape holds more than this. */
void limit_tape(Frame *frame, int64_t bytes) { frame->tape_limit = bytes; }

/* Forgets what was pushed since the mark, and says whether a checkpoint is due. A replay may need as much
 * memory as all the checkpoints so far, so both grow with the square root of the iterations. */
int64_t drop_iteration(Frame *frame, char **top, int64_t least) {
    Tape *tape = &frame->tape;
    int64_t held = *top - frame->stack + frame->taped_bytes, marked = tape->mark.offset + tape->mark.bytes;
    if (frame->tape_limit >= 0) return frame->tape_limit = -1, tape->first = held, FIRST_CHECKPOINT;
    while (tape->taped.count > tape->mark.count) release_block(frame, tape->taped.items[--tape->taped.count]);
    *top = frame->stack + tape->mark.offset;
    frame->taped_bytes = tape->mark.bytes;
    tape->dropped += held - marked;
    return tape->dropped > Py_MAX(least, marked - tape->first) ? CHECKPOINT : GOES_ON;
}

void mark_tape(Frame *frame, char *top) {
    Tape *tape = &frame->tape;
    tape->mark.offset = top - frame->stack;
    tape->mark.count = tape->taped.count;
    tape->mark.bytes = frame->taped_bytes;
    tape->dropped = 0;
    atomic_fetch_add(&checkpoints, 1);
}

void rewind_tape(Frame *frame, int64_t count) { frame->tape.enrolled = count; }

int64_t copy_storage(Frame *frame, void *reference, void **copy) {
    int64_t bytes;
    if (!reference || block_of(reference)->kind == ITEMS || block_of(reference)->kind == HELD) return *copy = NULL, DONE;
    char *start = extent_of(reference, &bytes);
    if (block_of(reference)->kind == INPUT && !PyArray_ISWRITEABLE((PyArrayObject *)block_of(reference)->owner))
        return *copy = NULL, DONE;
    if (!(*copy = allocate_block(frame, bytes, MEMORY))) return RAISED;
    return memcpy(*copy, start, bytes), DONE;
}

/* Memory that `is_seen` after the gradient gets its present contents back from `end_replays`. */
int64_t restore_storage(Frame *frame, void *reference, char *copy, int64_t is_seen) {
    int64_t bytes;
    void *present;
    if (!copy) return DONE;
    if (is_seen && !block_of(reference)->is_replayed) {
        References *list = &frame->tape.replayed;
        if (copy_storage(frame, reference, &present) || add_reference(frame, list, reference) ||
            add_reference(frame, list, present))
            return RAISED;
        release_block(frame, present);
        block_of(reference)->is_replayed = 1;
    }
    char *start = extent_of(reference, &bytes);
    return memcpy(start, copy, bytes), DONE;
}

void end_replays(Frame *frame) {
    for (References *list = &frame->tape.replayed; list->count >= 2; list->count -= 2) {
        void *reference = list->items[list->count - 2], *copy = list->items[list->count - 1];
        restore_storage(frame, reference, copy, 0);
        block_of(reference)->is_replayed = 0;
        release_block(frame, reference);
        release_block(frame, copy);
    }
}

static PyObject *tape_counts(PyObject *module, PyObject *unused) {
    return Py_BuildValue("LL", atomic_exchange(&most_held, 0), atomic_exchange(&checkpoints, 0));
}

PyMethodDef tape_functions[] = {{"tape_counts", tape_counts, METH_NOARGS}, {NULL}};
