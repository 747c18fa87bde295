/* Runs a compiled plan: a flat table of steps, each `length, opcode, words...`, written by
 * compiler/schedule/table.py. Memory is named by slots: the scratch arena, the constants, the inputs, the
 * outputs, and then the views whose offsets are only known at run time. */
#include "native.h"

#include <errno.h>
#include <fenv.h>

enum { KERNEL, PARALLEL, ROUNDS, LIBRARY, CALLBACK, LOCATE, COMPARE, JUMP, JUMP_UNLESS, LONG_KERNEL, PIPELINE };
enum { ARENA, CONSTANTS, FIRST_INPUT };

#define SLOTS_ON_STACK 64
#define ARENA_ON_STACK 1024
#define MAX_LIBRARY_OPERANDS 16
#define STEPS_BETWEEN_CLOCKS 1024
#define NANOSECONDS_BETWEEN_SIGNALS 50000000
#define RAISED (-1)

typedef int64_t (*Kernel)(char **slots, const int64_t *words, int64_t begin, int64_t end, int64_t chunk);

typedef struct {
    PyObject_HEAD
    PyArrayObject *words;
    PyObject *constants; /* bytes */
    PyObject *outputs;   /* a tuple of (dtype, shape, strides, is scalar) */
    PyObject *callbacks; /* a tuple of functions of the slots' addresses and their owner; false means a failed guard */
    PyObject *code;      /* keeps the machine code mapped */
    Py_ssize_t inputs, slots, arena_bytes;
    int brief; /* too short to repay giving up the GIL */
    int timed;
    int64_t *times; /* for `profile`: the nanoseconds of each step, at its position among the words */
} Table;

typedef struct {
    Table *table;
    char **slots;
    PyObject *owner;       /* of all the memory that the slots name, if there are callbacks */
    PyThreadState *thread; /* NULL while the GIL is held */
    int64_t signals_due, position;
} Run;

typedef struct {
    char **slots;
    const int64_t *step; /* kernel, extent, iterations in a chunk, words... */
} Split;

static int64_t run_chunk(void *context, int64_t chunk) {
    Split *split = context;
    const int64_t *step = split->step;
    int64_t begin = chunk * step[2];
    return ((Kernel)step[0])(split->slots, step + 3, begin, Py_MIN(begin + step[2], step[1]), chunk);
}

typedef struct {
    char **slots;
    /* rows, rows in a block, rows in a chunk, private bytes, slots, row lengths, each of those, launches */
    const int64_t *step, *end;
} Pipeline;

static int64_t run_blocks(void *context, int64_t chunk) {
    Pipeline *pipeline = context;
    const int64_t *step = pipeline->step;
    int64_t last = Py_MIN((chunk + 1) * step[2], step[0]), shared = step[4], lengths = step[5];
    char *private = buffer_allocate(step[3] + (shared + lengths) * sizeof(char *));
    if (!private) return NO_MEMORY;
    char **slots = memcpy(private + step[3], pipeline->slots, shared * sizeof(char *));
    for (int64_t begin = chunk * step[2], end; begin < last; begin = end) {
        end = Py_MIN(begin + step[1], last);
        /* Shifted so that the block's first row is the first of the private memory. */
        for (int64_t i = 0; i < lengths; i++) slots[shared + i] = (char *)((uintptr_t)private - begin * step[6 + i]);
        /* length, kernel, so many iterations, for so many rows, words... */
        for (const int64_t *at = step + 6 + lengths; at < pipeline->end; at += at[0]) {
            if (at[3] == 1) ((Kernel)at[1])(slots, at + 4, begin * at[2], end * at[2], chunk);
            else ((Kernel)at[1])(slots, at + 4, begin * at[2] / at[3], (end * at[2] + at[3] - 1) / at[3], chunk);
        }
    }
    buffer_release(private);
    return 0;
}

/* function, data, whether an invalid operation means failure, operands, dimensions, length of a chunk of
 * the first dimension, then the arrays, the dimensions and the strides. */
static int64_t run_library_chunk(void *context, int64_t chunk) {
    Split *split = context;
    const int64_t *step = split->step, *addresses = step + 6, *sizes = addresses + 2 * step[3], *strides = sizes + step[4];
    char *operands[MAX_LIBRARY_OPERANDS];
    npy_intp dimensions[MAX_LIBRARY_OPERANDS];
    int64_t begin = chunk * step[5];
    for (int64_t i = 0; i < step[3]; i++)
        operands[i] = split->slots[addresses[2 * i]] + addresses[2 * i + 1] + begin * strides[i];
    for (int64_t i = 0; i < step[4]; i++) dimensions[i] = i ? sizes[i] : Py_MIN(step[5], sizes[0] - begin);
    if (step[2]) feclearexcept(FE_INVALID);
    errno = 0;
    ((PyUFuncGenericFunction)step[0])(operands, dimensions, (const npy_intp *)strides, (void *)step[1]);
    /* The exception that a loop raises on a worker is lost with that thread's state. */
    if (errno == ENOMEM && step[5] < sizes[0]) return NO_MEMORY;
    return step[2] && fetestexcept(FE_INVALID);
}

static int64_t run_library(char **slots, const int64_t *step) {
    int64_t count = step[6 + 2 * step[3]];
    return run_chunks(run_library_chunk, &(Split){slots, step}, (count + step[5] - 1) / step[5], 0);
}

/* new slot, base slot, index slot, index offset, extent, stride */
static int64_t locate(char **slots, const int64_t *step) {
    int64_t index;
    memcpy(&index, slots[step[2]] + step[3], sizeof index);
    if (index < 0) index += step[4];
    if (index < 0 || index >= step[4]) return 1;
    slots[step[0]] = slots[step[1]] + index * step[5];
    return 0;
}

static int64_t call_python(Run *run, int64_t callback) {
    if (run->thread) PyEval_RestoreThread(run->thread);
    int64_t status = RAISED;
    if (callback < 0) {
        status = PyErr_CheckSignals() ? RAISED : 0;
    } else {
        PyObject *addresses = PyBytes_FromStringAndSize((char *)run->slots, run->table->slots * sizeof(char *));
        PyObject *function = PyTuple_GET_ITEM(run->table->callbacks, callback);
        PyObject *answer = addresses ? PyObject_CallFunctionObjArgs(function, addresses, run->owner, NULL) : NULL;
        if (answer) status = answer != Py_True;
        Py_XDECREF(answer);
        Py_XDECREF(addresses);
    }
    if (run->thread) run->thread = PyEval_SaveThread();
    return status;
}

static int64_t allow_interrupt(Run *run) {
    int64_t now = nanoseconds();
    if (run->signals_due && now < run->signals_due) return 0;
    int first = !run->signals_due;
    run->signals_due = now + NANOSECONDS_BETWEEN_SIGNALS;
    return first ? 0 : call_python(run, -1);
}

static int64_t run_steps(Run *run) {
    const int64_t *words = PyArray_DATA(run->table->words), *end = words + PyArray_SIZE(run->table->words);
    char **slots = run->slots;
    int credit = STEPS_BETWEEN_CLOCKS;
    int64_t *times = run->table->timed ? run->table->times : NULL, before = times ? nanoseconds() : 0;
    for (const int64_t *at = words, *next; at < end; at = next) {
        const int64_t *step = at + 2;
        int64_t status = 0;
        next = at + at[0];
        switch (at[1]) {
        case LONG_KERNEL: credit = 0; /* fall through */
        case KERNEL: status = ((Kernel)step[0])(slots, step + 2, 0, step[1], 0); break;
        case PARALLEL:
            status = run_chunks(run_chunk, &(Split){slots, step}, (step[1] + step[2] - 1) / step[2], step[0] + 64 * step[2]);
            credit = 0;
            break;
        case ROUNDS: /* kernel, rounds, the status of a loop that has ended, words... */
            status = ((Kernel)step[0])(slots, step + 3, 0, step[1], 0);
            if (status == step[2]) status = 0;
            else credit = 0;
            break;
        case PIPELINE:
            status = run_chunks(run_blocks, &(Pipeline){slots, step, next}, (step[0] + step[2] - 1) / step[2],
                                step[7 + step[5]] + 64 * step[2]); /* its first kernel */
            credit = 0;
            break;
        case LIBRARY: status = run_library(slots, step); credit = 0; break;
        case CALLBACK: status = call_python(run, step[0]); break;
        case LOCATE: status = locate(slots, step); break;
        case COMPARE: status = memcmp(slots[step[0]] + step[1], slots[CONSTANTS] + step[2], step[3]) != 0; break;
        case JUMP: next = words + step[0]; break;
        case JUMP_UNLESS: if (!slots[step[1]][step[2]]) next = words + step[0]; break;
        }
        if (times) {
            int64_t now = nanoseconds();
            times[at - words] += now - before;
            before = now;
        }
        if (!status && --credit < 0) {
            credit = STEPS_BETWEEN_CLOCKS;
            status = allow_interrupt(run);
        }
        if (status) {
            run->position = at - words;
            return status;
        }
    }
    return 0;
}

/* For a structured kernel, which has filled the arena's slot and those of the inputs and outputs.
 * With no `position` it is run by a thread that must not call Python. */
int64_t table_run_within(PyObject *self, char **slots, PyThreadState *thread, int64_t *position) {
    Run run = {.table = (Table *)self, .slots = slots, .thread = thread, .signals_due = position ? 0 : INT64_MAX};
    slots[CONSTANTS] = PyBytes_AS_STRING(run.table->constants);
    int64_t status = run_steps(&run);
    if (position) *position = run.position;
    return status;
}

static PyObject *allocate_output(PyObject *description) {
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS], size = 1;
    PyObject *extents = PyTuple_GET_ITEM(description, 1), *steps = PyTuple_GET_ITEM(description, 2);
    int rank = (int)PyTuple_GET_SIZE(extents);
    for (int i = 0; i < rank; i++) {
        size *= shape[i] = PyLong_AsSsize_t(PyTuple_GET_ITEM(extents, i));
        strides[i] = PyLong_AsSsize_t(PyTuple_GET_ITEM(steps, i));
    }
    PyObject *previous = size >= POOLED_ELEMENTS ? enter_pool() : NULL;
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(PyTuple_GET_ITEM(description, 0));
    PyObject *output = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, strides, NULL, 0, NULL);
    leave_pool(previous);
    return output;
}

typedef struct {
    _Alignas(16) char bytes[32]; /* the value of a scalar */
    PyObject *data;              /* owned, since `resize` can replace an array's while the plan runs */
} Input;

static char *input_address(PyObject *given, Input *input) {
    if (is_array(given) && on_host((Array *)given)) given = ((Array *)given)->data;
    input->data = Py_NewRef(given);
    if (PyArray_Check(given)) return PyArray_DATA((PyArrayObject *)given);
    if (PyFloat_Check(given)) {
        double value = PyFloat_AS_DOUBLE(given);
        return memcpy(input->bytes, &value, sizeof value);
    }
    if (PyArray_IsScalar(given, Number) || PyArray_IsScalar(given, Bool)) {
        PyArray_ScalarAsCtype(given, input->bytes);
        return input->bytes;
    }
    if (is_numeric(given)) { /* for bfloat16 that call gives an address, not a value */
        PyObject *array = PyArray_FromScalar(given, NULL);
        if (!array) return NULL;
        Py_SETREF(input->data, array);
        return PyArray_DATA((PyArrayObject *)array);
    }
    PyErr_Format(PyExc_TypeError, "a compiled plan cannot read a %s", Py_TYPE(given)->tp_name);
    return NULL;
}

static void release_capsule(PyObject *capsule) { buffer_release(PyCapsule_GetPointer(capsule, NULL)); }

/* Memory from the pool. With an `owner`, it goes back when that list does. */
static void *borrow(size_t bytes, PyObject *owner) {
    void *buffer = buffer_allocate(bytes);
    if (!buffer) return PyErr_Format(PyExc_MemoryError, "cannot allocate %zu bytes for a compiled call", bytes);
    if (!owner) return buffer;
    PyObject *capsule = PyCapsule_New(buffer, NULL, release_capsule);
    if (!capsule) buffer_release(buffer);
    int failed = !capsule || PyList_Append(owner, capsule);
    Py_XDECREF(capsule);
    return failed ? NULL : buffer;
}

static PyObject *wrapped_outputs(Table *table, PyObject *results) {
    for (Py_ssize_t i = 0; results && i < PyList_GET_SIZE(results); i++) {
        PyObject *output = PyList_GET_ITEM(results, i);
        if (PyTuple_GET_ITEM(PyTuple_GET_ITEM(table->outputs, i), 3) == Py_True)
            output = PyArray_Return((PyArrayObject *)output);
        PyList_SET_ITEM(results, i, output = new_root(output));
        if (!output) Py_CLEAR(results);
    }
    return results;
}

static PyObject *run_on(Run *run, PyObject *const *given, Input *inputs) {
    Table *table = run->table;
    char **slot = run->slots + FIRST_INPUT;
    Py_ssize_t held = 0, outputs = PyTuple_GET_SIZE(table->outputs);
    int failed = 0;
    for (; !failed && held < table->inputs; held++)
        failed = !(*slot++ = input_address(given[held], inputs + held)) ||
                 (run->owner && PyList_Append(run->owner, inputs[held].data));
    PyObject *results = failed ? NULL : PyList_New(outputs);
    for (Py_ssize_t i = 0; results && i < outputs; i++) {
        PyObject *output = allocate_output(PyTuple_GET_ITEM(table->outputs, i));
        PyList_SET_ITEM(results, i, output);
        if (!output || (run->owner && PyList_Append(run->owner, output))) Py_CLEAR(results);
        else *slot++ = PyArray_DATA((PyArrayObject *)output);
    }
    if (results) {
        if (!table->brief) run->thread = PyEval_SaveThread();
        int64_t status = run_steps(run);
        if (run->thread) PyEval_RestoreThread(run->thread);
        if (status == NO_MEMORY) PyErr_NoMemory();
        if (PyErr_Occurred()) Py_CLEAR(results);
        else if (status) Py_SETREF(results, Py_BuildValue("LL", (long long)run->position, (long long)status));
        else results = wrapped_outputs(table, results);
    }
    while (held) Py_DECREF(inputs[--held].data);
    return results;
}

/* The caller has checked that the inputs have the dtypes, shapes and strides that were planned for.
 * Returns the list of outputs, or the tuple (position, status) of a step that failed. */
PyObject *table_run(PyObject *self, PyObject *const *given, Py_ssize_t count) {
    Table *table = (Table *)self;
    if (count != table->inputs) return PyErr_Format(PyExc_TypeError, "the plan takes %zd inputs", table->inputs);
    /* A traceback can keep a callback's arrays after the call, so they need memory that lasts as long. */
    PyObject *owner = NULL, *results = NULL;
    if (PyTuple_GET_SIZE(table->callbacks) && !(owner = Py_BuildValue("[O]", table->constants))) return NULL;
    char *stack_slots[SLOTS_ON_STACK];
    Input stack_inputs[SLOTS_ON_STACK];
    _Alignas(16) char stack_arena[ARENA_ON_STACK];
    int small = !owner && table->slots <= SLOTS_ON_STACK, tiny = !owner && table->arena_bytes <= ARENA_ON_STACK;
    char **slots = small ? stack_slots : borrow(table->slots * sizeof *slots, owner);
    Input *inputs = small ? stack_inputs : slots ? borrow(count * sizeof *inputs, owner) : NULL;
    char *arena = tiny ? stack_arena : inputs ? borrow(table->arena_bytes, owner) : NULL;
    if (inputs && arena) {
        slots[ARENA] = arena;
        slots[CONSTANTS] = PyBytes_AS_STRING(table->constants);
        Py_INCREF(table);
        results = run_on(&(Run){.table = table, .slots = slots, .owner = owner}, given, inputs);
        Py_DECREF(table);
    }
    if (!owner && !tiny) buffer_release(arena);
    if (!owner && !small) buffer_release(slots), buffer_release(inputs);
    Py_XDECREF(owner);
    return results;
}

static PyObject *table_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Table fields = {.times = NULL}, *table;
    if (!PyArg_ParseTuple(args, "O!SO!O!Onnnp", &PyArray_Type, &fields.words, &fields.constants, &PyTuple_Type,
                          &fields.outputs, &PyTuple_Type, &fields.callbacks, &fields.code, &fields.inputs,
                          &fields.slots, &fields.arena_bytes, &fields.brief) ||
        !(table = (Table *)type->tp_alloc(type, 0)))
        return NULL;
    fields.ob_base = table->ob_base;
    *table = fields;
    Py_INCREF(table->words);
    Py_INCREF(table->constants);
    Py_INCREF(table->outputs);
    Py_INCREF(table->callbacks);
    Py_INCREF(table->code);
    return (PyObject *)table;
}

static int table_traverse(Table *table, visitproc visit, void *arg) {
    Py_VISIT(table->callbacks);
    Py_VISIT(table->code);
    return 0;
}

static void table_dealloc(Table *table) {
    PyObject_GC_UnTrack(table);
    Py_DECREF(table->words);
    Py_DECREF(table->constants);
    Py_DECREF(table->outputs);
    Py_DECREF(table->callbacks);
    Py_DECREF(table->code);
    PyMem_Free(table->times);
    Py_TYPE(table)->tp_free(table);
}

/* Starts or stops timing the steps, and returns their times since the last such call. */
static PyObject *table_clock(Table *table, PyObject *is_on) {
    size_t bytes = PyArray_SIZE(table->words) * sizeof(int64_t);
    if (!table->times && !(table->times = PyMem_Calloc(bytes + 1, 1))) return PyErr_NoMemory();
    PyObject *times = PyBytes_FromStringAndSize((char *)table->times, bytes);
    memset(table->times, 0, bytes);
    table->timed = is_on == Py_True;
    return times;
}

static PyMethodDef methods[] = {{"run", (PyCFunction)(void (*)(void))table_run, METH_FASTCALL},
                                {"clock", (PyCFunction)table_clock, METH_O},
                                {NULL}};

PyTypeObject TableType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "ndflow.runtime._native.Table",
    .tp_basicsize = sizeof(Table),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = table_new,
    .tp_traverse = (traverseproc)table_traverse,
    .tp_dealloc = (destructor)table_dealloc,
    .tp_methods = methods};

/* A NumPy array over a running plan's memory, for a callback to read or write. It keeps the owner alive. */
static PyObject *array_at(PyObject *module, PyObject *args) {
    Py_ssize_t address;
    PyArray_Descr *dtype;
    PyArray_Dims shape = {NULL, 0}, strides = {NULL, 0};
    PyObject *array = NULL, *owner;
    if (PyArg_ParseTuple(args, "nO!O&O&O", &address, &PyArrayDescr_Type, &dtype, PyArray_IntpConverter, &shape,
                         PyArray_IntpConverter, &strides, &owner))
        array = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), shape.len, shape.ptr,
                                     strides.ptr, (void *)address, NPY_ARRAY_WRITEABLE, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner))) Py_CLEAR(array);
    PyDimMem_FREE(shape.ptr);
    PyDimMem_FREE(strides.ptr);
    return array;
}

static PyMethodDef functions[] = {{"array_at", array_at, METH_VARARGS}, {NULL}};

int add_launch(PyObject *module) {
    return PyModule_AddType(module, &TableType) || PyModule_AddFunctions(module, functions);
}
