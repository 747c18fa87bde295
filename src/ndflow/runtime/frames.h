/* What one run of a structured kernel has: see frames.c, boxing.c, tapes.c and parallel_for.c. */
#pragma once
#include "native.h"

enum { DONE, RAISED, DEOPTIMIZED };
enum { NO_EFFECT, SKIPPABLE, UNDOABLE, IRREVOCABLE }; /* `EffectKind` in ir/structured.py */
enum { MEMORY, ITEMS, INPUT, HELD };

#define CLASSES 11 /* blocks of up to 64 KiB are kept for the rest of the call */
#define FUEL (1 << 17)

/* A reference is the address just after one of these. */
typedef struct Block {
    int64_t references, capacity;
    uint8_t kind;
    uint8_t is_taped, is_replayed; /* see tapes.c */
    uint32_t number;               /* the one that a gradient has enrolled it under */
    struct Block *previous, *next; /* among all of the frame's */
    struct Block *link;            /* among the spare, the lent or the dead */
    PyObject *owner;               /* of an input its data, of memory that Python has seen a capsule, or what is held */
    PyObject *given;               /* of an input */
} Block;

typedef struct {
    int64_t *items, length, room, *base, words;
    uint64_t references; /* a bit for each word of an item that is one */
} List;

typedef struct {
    void *memory; /* NULL until it is asked for */
    int64_t bytes;
} Shadow;

typedef struct {
    void **items;
    int64_t count;
} References;

typedef struct {
    Shadow *shadows;
    int64_t enrolled, shadow_count;
    References taped;    /* those on the stack, in its order */
    References replayed; /* pairs of a storage that a replay has changed, and a copy of what it held */
    struct {
        int64_t offset, count, bytes;
    } mark; /* the stack's end after the last checkpoint */
    int64_t first, dropped;
    int64_t most; /* bytes that its references held at once */
} Tape;

typedef struct {
    PyObject_HEAD
    int64_t (*function)(void *frame, const int64_t *addresses, const int64_t *inputs);
    PyObject *addresses; /* bytes */
    PyObject *inputs;    /* a tuple of (register, dtype, rank or kind, is written) */
    PyObject *hosts;     /* a tuple of (recipe, the (dtype, rank or kind) of its results, its kind of effect) */
    PyObject *preserve;  /* copies what a tape holds of a storage */
    PyObject *owners;    /* of the code, and of all that the addresses name */
    Py_ssize_t words;
    int64_t stack_bytes; /* what the last call needed */
    int keeps_gil, may_bail;
} StructuredKernel;

typedef struct {
    int64_t fuel; /* the kernel itself uses these nine, as `_FRAME_FIELDS` in function.py lists them */
    char *stack_limit;
    int64_t is_trying;
    int64_t row;                      /* of a batch, plus 1 */
    char *stack, *stack_end;          /* of the values that a gradient saves */
    int64_t taped_bytes, tape_limit; /* the first is what the stack's references hold */
    int64_t poll_count;              /* how often signal handlers and other threads have had a chance to run */
    Tape tape;
    struct Wave *wave; /* NULL unless it is one thread's frame for some iterations of a loop */
    StructuredKernel *kernel;
    PyObject *const *registers;
    PyThreadState *thread; /* NULL while the GIL is held */
    Block *all, *lent, *dead, *spare[CLASSES];
    PyObject *result, *error[3];
    PyObject *boxed;   /* during one callback: a dict of the lists with several references, by address, or NULL */
    PyObject *effects; /* a list of those that are held back, or NULL */
    int64_t signals_due;
    int64_t skippable_count, performed_count; /* the skippable effects so far, and those of them that have run */
    int holds_effects;                        /* an irrevocable effect waits for the end of the call */
    int is_returning, is_late;
} Frame;

#define ITEM PyTuple_GET_ITEM
static inline Py_ssize_t number(PyObject *tuple, int position) { return PyLong_AsSsize_t(ITEM(tuple, position)); }
static inline Block *block_of(void *reference) { return (Block *)reference - 1; }

/* frames.c */
void take_gil(Frame *frame);
void leave_gil(Frame *frame);
int64_t raised(Frame *frame);
void *no_memory(Frame *frame, int64_t bytes);
void *allocate_block(Frame *frame, int64_t bytes, int kind);
void release_block(Frame *frame, void *reference);
void free_blocks(Frame *frame);
int64_t have_effects(Frame *frame);
int64_t poll_signals(Frame *frame);

/* boxing.c */
int64_t call_host(Frame *frame, int64_t position, int64_t *words);
int64_t unbox_input(Frame *frame, PyObject *input, Block *block, int64_t **words);

/* tapes.c */
char *grow_stack(Frame *frame, char *top, int64_t room);
int64_t tape_reference(Frame *frame, void *reference);
void untape_reference(Frame *frame);
void clear_shadows(Frame *frame);
int64_t enrol(Frame *frame, void *reference);
int64_t enrolled(Frame *frame);
int64_t identify(Frame *frame, void *reference, char *address);
int64_t locate_element(Frame *frame, void *reference, char *address);
void *shadow_of(Frame *frame, int64_t number);
void *retire(Frame *frame, int64_t number);
void limit_tape(Frame *frame, int64_t bytes);
int64_t drop_iteration(Frame *frame, char **top, int64_t least);
void mark_tape(Frame *frame, char *top);
void rewind_tape(Frame *frame, int64_t count);
int64_t copy_storage(Frame *frame, void *reference, void **copy);
int64_t restore_storage(Frame *frame, void *reference, char *copy, int64_t is_seen);
void end_replays(Frame *frame);
void *either_copy(Frame *frame, void *last, void *copy, int64_t bytes);
void count_tape(Frame *frame);
extern PyMethodDef tape_functions[];

/* parallel_for.c */
typedef struct Iterations Iterations;
int64_t share_out(void (*function)(void *, int64_t, int64_t, int64_t), void *context, int64_t count, int64_t work,
                  int64_t multiple);
int64_t run_iterations(Frame *frame, Iterations *iterations, const int64_t *addresses);
int64_t poll_wave(struct Wave *wave);
extern PyMethodDef iteration_functions[];
