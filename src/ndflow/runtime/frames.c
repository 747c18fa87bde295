/* Runs a structured kernel, from backends/cpu/structured/, and serves it: counted blocks of memory, lists,
 * launch tables and NumPy's loops. */
#include "frames.h"

#include <fenv.h>
#include <math.h>
#include <numpy/random/bitgen.h>

#define SMALLEST_CLASS 64
#define NANOSECONDS_BETWEEN_SIGNALS 20000000
#define INPUTS_ON_STACK 16

/* A thread that shares a loop never calls Python. If it would have to, it fails, and the iterations are made again. */
void take_gil(Frame *frame) {
    if (frame->thread) PyEval_RestoreThread(frame->thread);
    frame->thread = NULL;
}

void leave_gil(Frame *frame) {
    if (!frame->thread && !frame->wave) frame->thread = PyEval_SaveThread();
}

/* Puts the exception aside, so that the epilogue can still call Python. The first one wins. */
int64_t raised(Frame *frame) {
    if (frame->error[0]) return PyErr_Clear(), RAISED;
    PyErr_Fetch(frame->error, frame->error + 1, frame->error + 2);
    if (frame->row && frame->error[0]) {
        PyErr_NormalizeException(frame->error, frame->error + 1, frame->error + 2);
        PyObject *note = PyUnicode_FromFormat("in row %lld of vmap", (long long)frame->row - 1);
        Py_XDECREF(note ? PyObject_CallMethod(frame->error[1], "add_note", "N", note) : NULL);
        PyErr_Clear();
    }
    return RAISED;
}

/* An error that a handler of the user's may want leaves compiled code, so that Python makes the call. */
static int64_t forgive(Frame *frame, int64_t status) {
    if (status != RAISED || !frame->is_trying) return status;
    take_gil(frame);
    if (!PyErr_GivenExceptionMatches(frame->error[0], PyExc_Exception)) return status;
    for (int i = 0; i < 3; i++) Py_CLEAR(frame->error[i]);
    return DEOPTIMIZED;
}

void *no_memory(Frame *frame, int64_t bytes) {
    if (frame->wave) return NULL;
    take_gil(frame);
    PyErr_Format(PyExc_MemoryError, "cannot allocate %lld bytes in a compiled call", (long long)bytes);
    return raised(frame), NULL;
}

static int class_of(int64_t bytes) {
    int class = 0;
    while (class < CLASSES && (int64_t)SMALLEST_CLASS << class < bytes) class++;
    return class;
}

void *allocate_block(Frame *frame, int64_t bytes, int kind) {
    int class = class_of(bytes);
    Block *block = class < CLASSES ? frame->spare[class] : NULL;
    if (block) {
        frame->spare[class] = block->link;
    } else {
        int64_t capacity = class < CLASSES ? (int64_t)SMALLEST_CLASS << class : bytes;
        if (!(block = buffer_allocate(sizeof(Block) + capacity))) return no_memory(frame, bytes);
        *block = (Block){.capacity = capacity, .next = frame->all};
        if (frame->all) frame->all->previous = block;
        frame->all = block;
    }
    block->references = 1;
    block->kind = kind;
    block->is_taped = 0;
    return block + 1;
}

static void retain(void *reference) {
    if (reference) block_of(reference)->references++;
}

static void empty_list(Frame *frame, List *list) {
    for (int64_t i = 0; list->references && i < list->length; i++)
        for (int64_t word = 0; word < list->words; word++)
            if (list->references >> word & 1) release_block(frame, (void *)list->items[i * list->words + word]);
    release_block(frame, list->base);
}

void release_block(Frame *frame, void *reference) {
    if (!reference || --block_of(reference)->references) return;
    Block *block = block_of(reference);
    int class = class_of(block->capacity);
    if (block->kind == ITEMS) empty_list(frame, reference);
    if (class < CLASSES) {
        Block **chain = block->owner ? &frame->dead : frame->spare + class;
        block->link = *chain;
        *chain = block;
        return;
    }
    *(block->previous ? &block->previous->next : &frame->all) = block->next;
    if (block->next) block->next->previous = block->previous;
    buffer_release(block);
}

void free_blocks(Frame *frame) {
    if (frame->stack) count_tape(frame);
    for (Block *block; (block = frame->all);) {
        PyObject *owner = block->owner;
        frame->all = block->next;
        if (!owner || block->kind == HELD) buffer_release(block);
        Py_XDECREF(owner);
    }
}

/* Memory for an array that one place in the program makes. It is the last one's, if nothing else holds that. */
static void *renew(Frame *frame, void *old, int64_t bytes) {
    if (old && block_of(old)->references == 1 && block_of(old)->capacity >= bytes) return block_of(old)->is_taped = 0, old;
    release_block(frame, old);
    return allocate_block(frame, bytes, MEMORY);
}

static void *new_list(Frame *frame, void *old, int64_t words, int64_t references) {
    release_block(frame, old);
    List *list = allocate_block(frame, sizeof(List), ITEMS);
    if (list) *list = (List){.words = words, .references = references};
    return list;
}

/* Makes room for one more item. */
static int64_t grow(Frame *frame, List *list) {
    int64_t room = 2 * list->length + 8, *items = allocate_block(frame, room * list->words * 8, MEMORY);
    if (!items) return RAISED;
    if (list->length) memcpy(items, list->items, list->length * list->words * 8);
    release_block(frame, list->base);
    list->items = list->base = items;
    list->room = room;
    return DONE;
}

int64_t have_effects(Frame *frame) {
    PyObject *effects = frame->effects, *done = Py_None;
    frame->effects = NULL;
    frame->performed_count = frame->skippable_count;
    for (Py_ssize_t i = 0; done && effects && i < PyList_GET_SIZE(effects); i++)
        Py_XDECREF(done = PyObject_CallNoArgs(PyList_GET_ITEM(effects, i)));
    int64_t status = done ? DONE : raised(frame);
    Py_XDECREF(effects);
    return status;
}

/* Lets other threads run, and looks for Ctrl-C. A call that has run this long defers only irrevocable effects. */
int64_t poll_signals(Frame *frame) {
    frame->fuel = FUEL;
    if (frame->wave) return poll_wave(frame->wave);
    int64_t now = nanoseconds(), status = DONE;
    if (now >= frame->signals_due) {
        if (frame->signals_due) {
            leave_gil(frame);
            take_gil(frame);
            frame->is_late = 1;
            frame->poll_count++;
            status = PyErr_CheckSignals() ? raised(frame) : frame->holds_effects ? DONE : have_effects(frame);
        }
        frame->signals_due = now + NANOSECONDS_BETWEEN_SIGNALS;
    }
    if (frame->kernel->keeps_gil) take_gil(frame);
    else leave_gil(frame);
    return status;
}

/* `entry` is (a table, whether it is brief, what raises its failures), and the kernel's owners hold it. */
static int64_t run_table(Frame *frame, PyObject *entry, char **slots) {
    int64_t position;
    if (frame->wave) return table_run_within(ITEM(entry, 0), slots, NULL, NULL) ? RAISED : DONE;
    if (ITEM(entry, 1) == Py_False) leave_gil(frame);
    int64_t status = table_run_within(ITEM(entry, 0), slots, frame->thread, &position);
    if (status || frame->kernel->keeps_gil) take_gil(frame);
    if (!status) return DONE;
    if (status == NO_MEMORY) PyErr_NoMemory();
    if (!PyErr_Occurred()) Py_XDECREF(PyObject_CallFunction(ITEM(entry, 2), "LL", (long long)position, (long long)status));
    return raised(frame);
}

/* One of NumPy's loops. Returns whether it signalled an invalid operation, as LAPACK's do for a failure. */
static int64_t call_loop(void (*loop)(char **, npy_intp *, npy_intp *, void *), char **operands, npy_intp *sizes,
                         npy_intp *steps, void *data) {
    feclearexcept(FE_INVALID);
    loop(operands, sizes, steps, data);
    return fetestexcept(FE_INVALID) != 0;
}

/* Sorts values in place, or else writes the order that would. It is NumPy's sort, so ties fall as they do there. */
static int64_t sort_line(Frame *frame, PyArray_Descr *dtype, void *values, npy_intp *order, int64_t count, int64_t stable) {
    PyArray_ArrFuncs *functions = PyDataType_GetArrFuncs(dtype);
    int kind = stable ? NPY_STABLESORT : NPY_QUICKSORT;
    for (int64_t i = 0; order && i < count; i++) order[i] = i;
    if (count < 2) return DONE;
    int status = order ? functions->argsort[kind](values, order, count, NULL) : functions->sort[kind](values, count, NULL);
    return status < 0 ? no_memory(frame, count * 8), RAISED : DONE;
}

typedef struct {
    bitgen_t *bits;
    int has_spare;
    double spare;
} LegacyState;

/* Marsaglia's polar method, which makes two normals at a time. It is the stream of NumPy's `RandomState`. */
static double legacy_normal(LegacyState *state) {
    double x = state->spare, y, radius = 0;
    state->spare = 0;
    if (state->has_spare) return state->has_spare = 0, x;
    while (radius == 0 || radius >= 1) {
        x = 2 * state->bits->next_double(state->bits->state) - 1;
        y = 2 * state->bits->next_double(state->bits->state) - 1;
        radius = x * x + y * y;
    }
    double scale = sqrt(-2 * log(radius) / radius);
    state->has_spare = 1;
    state->spare = scale * x;
    return scale * y;
}

/* The registers are those of guards that have passed. Returns a list of the result, or if the kernel has
 * given up a tuple of the number of skippable effects that have run. */
PyObject *structured_run(PyObject *self, PyObject *const *registers) {
    StructuredKernel *kernel = (StructuredKernel *)self;
    Py_ssize_t count = PyTuple_GET_SIZE(kernel->inputs);
    Block on_stack[2 * INPUTS_ON_STACK], *inputs = on_stack;
    size_t bytes = count * sizeof(Block) + kernel->words * 8;
    if (bytes > sizeof on_stack && !(inputs = PyMem_Malloc(bytes))) return PyErr_NoMemory();
    Frame frame = {.fuel = FUEL, .stack_limit = find_stack_limit(), .kernel = kernel, .registers = registers};
    int64_t *words = (int64_t *)(inputs + count), *next = words, status = DONE;
    for (Py_ssize_t i = 0; i < count; i++) {
        inputs[i].owner = NULL;
        if (!status && (status = unbox_input(&frame, ITEM(kernel->inputs, i), inputs + i, &next)) == RAISED) raised(&frame);
    }
    Py_INCREF(kernel);
    if (!status) status = kernel->function(&frame, (const int64_t *)PyBytes_AS_STRING(kernel->addresses), words);
    take_gil(&frame);
    if (status != DEOPTIMIZED && have_effects(&frame)) status = RAISED;
    Py_XDECREF(frame.effects);
    free_blocks(&frame);
    for (Py_ssize_t i = 0; i < count; i++) Py_XDECREF(inputs[i].owner);
    if (inputs != on_stack) PyMem_Free(inputs);
    Py_DECREF(kernel);
    if (!status) return Py_BuildValue("[N]", frame.result);
    Py_XDECREF(frame.result);
    if (!frame.error[0]) return Py_BuildValue("(L)", (long long)frame.performed_count);
    return PyErr_Restore(frame.error[0], frame.error[1], frame.error[2]), NULL;
}

static PyObject *kernel_run(PyObject *self, PyObject *registers) {
    if (!PyTuple_Check(registers)) return PyErr_Format(PyExc_TypeError, "the registers are a tuple");
    return structured_run(self, PySequence_Fast_ITEMS(registers));
}

static PyObject *kernel_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    StructuredKernel fields = {.words = 0}, *kernel;
    Py_ssize_t address;
    if (!PyArg_ParseTuple(args, "nSO!O!OppO", &address, &fields.addresses, &PyTuple_Type, &fields.inputs, &PyTuple_Type,
                          &fields.hosts, &fields.preserve, &fields.keeps_gil,
                          &fields.may_bail, &fields.owners) ||
        !(kernel = (StructuredKernel *)type->tp_alloc(type, 0)))
        return NULL;
    fields.ob_base = kernel->ob_base;
    fields.function = (int64_t(*)(void *, const int64_t *, const int64_t *))address;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(fields.inputs); i++) fields.words += 2 + Py_MAX(number(ITEM(fields.inputs, i), 2), 0);
    *kernel = fields;
    PyObject *owned[] = {kernel->addresses, kernel->inputs, kernel->hosts, kernel->preserve, kernel->owners};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(owned); i++) Py_INCREF(owned[i]);
    return (PyObject *)kernel;
}

static int kernel_traverse(StructuredKernel *kernel, visitproc visit, void *arg) {
    Py_VISIT(kernel->hosts);
    Py_VISIT(kernel->owners);
    return 0;
}

static void kernel_dealloc(StructuredKernel *kernel) {
    PyObject_GC_UnTrack(kernel);
    RELEASE(kernel->addresses, kernel->inputs, kernel->hosts, kernel->preserve, kernel->owners);
    Py_TYPE(kernel)->tp_free(kernel);
}

static PyMethodDef methods[] = {{"run", kernel_run, METH_O}, {NULL}};

PyTypeObject StructuredKernelType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "ndflow.runtime._native.StructuredKernel",
    .tp_basicsize = sizeof(StructuredKernel),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = kernel_new,
    .tp_traverse = (traverseproc)kernel_traverse,
    .tp_dealloc = (destructor)kernel_dealloc,
    .tp_methods = methods};

int add_frames(PyObject *module) {
    /* In the order of `_HELPERS` in backends/cpu/structured/function.py. */
    void *functions[] = {
        renew, retain, release_block, new_list, grow, call_host, poll_signals, run_table, call_loop, sort_line, forgive,
        legacy_normal, share_out, run_iterations, grow_stack, tape_reference, untape_reference, clear_shadows, enrol, enrolled,
        identify, locate_element, shadow_of, retire, limit_tape, drop_iteration, mark_tape, rewind_tape, copy_storage,
        restore_storage, end_replays, either_copy};
    PyObject *helpers = PyBytes_FromStringAndSize((const char *)functions, sizeof functions);
    int failed = PyModule_AddObjectRef(module, "STRUCTURED_HELPERS", helpers);
    Py_XDECREF(helpers);
    return failed || PyModule_AddFunctions(module, iteration_functions) || PyModule_AddFunctions(module, tape_functions) ||
           PyModule_AddType(module, &StructuredKernelType);
}
