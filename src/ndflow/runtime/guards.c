/* The call of a compiled function. Each executable has a flat program, written by
 * ir/guards.py, that fetches values into registers and checks them. When it passes, the
 * executable's table runs. Whatever is less simple than that goes to Python. */
#include "native.h"

enum { CONSTANT, ITEM, ATTRIBUTE, COMPUTE, IS, SAME, EQUAL, TYPE, LENGTH, KEYS, ARRAY };

#define ON_STACK 96
#define NAMED_SIZES 32
#define NANOSECONDS_BETWEEN_REVIEWS 5000000
#define PASSED (-1)
#define OTHER_ARGUMENTS (-2)
#define OTHER_OVERLAPS (-3)
#define RAISED (-4)

typedef struct {
    Py_ssize_t opcode, source, number;
    PyObject *object; /* borrowed from the description */
} Step;

typedef struct {
    Py_ssize_t source, leader, distance, written;
} Input;

typedef struct {
    PyObject_HEAD
    PyObject *description, *names, *absent;
    PyObject *table, *output_spec; /* set when C alone can run the executable */
    Step *steps;
    Input *inputs;
    Py_ssize_t step_count, input_count, arguments, registers;
    int64_t spent;   /* nanoseconds, since Python last heard of them */
    char is_general; /* it serves every size, and so is tried last */
    char is_timed;
    char uses_numpy_promotion, has_run;
    char runs_python; /* it has no program, and the user has been told */
} Guards;

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *executables; /* a list of Guards, the most recently used first */
    PyObject *python;     /* the undecorated function, while an uncompiled call needs nothing around it */
    char has_cache_hit;
    Py_ssize_t python_call_count; /* for so many calls nothing is compiled, and the user has been told */
    char gives_numpy; /* its results are NumPy's own, unless it is given ndflow's arrays */
} Compiled;

/* How many blocks of `disable_jit` are open, in all threads. While any is, Python decides about each call. */
static Py_ssize_t disabling;

/* The context variable behind `np.errstate`, and a list of the latest of its values that raises nothing. */
static PyObject *error_state, *quiet;

/* The globals of `warnings`, its context variable or None, and a list of the latest filters that raise
 * nothing, as a tuple. */
static PyObject *warnings_globals, *warnings_context, *quiet_filters, *filters_name, *context_filters_name;

static PyTypeObject GuardsType;

/* An ordinary error only shows that the state is no longer what was recorded. An interrupt, an exit or a
 * lack of memory says nothing of the state, and stays set for `check` to pass on. */
static int clear_ordinary_error(void) {
    if (PyErr_ExceptionMatches(PyExc_Exception) && !PyErr_ExceptionMatches(PyExc_MemoryError)) PyErr_Clear();
    return !PyErr_Occurred();
}

static PyObject *fetch(Guards *guards, Step *step, PyObject **registers) {
    if (step->opcode == CONSTANT) return Py_NewRef(step->object);
    PyObject *source = registers[step->source], *value;
    if (step->opcode == ATTRIBUTE) {
        value = PyObject_GenericGetAttr(source, step->object);
    } else if (step->opcode == COMPUTE) {
        PyObject *operands[] = {source, step->number < 0 ? NULL : registers[step->number]};
        value = PyObject_Vectorcall(step->object, operands, step->number < 0 ? 1 : 2, NULL);
    } else if (PyDict_Check(source)) {
        value = Py_XNewRef(PyDict_GetItemWithError(source, step->object));
    } else if ((PyList_Check(source) || PyTuple_Check(source)) && (size_t)step->number < (size_t)Py_SIZE(source)) {
        value = Py_NewRef(PySequence_Fast_ITEMS(source)[step->number]);
    } else {
        value = PyObject_GetItem(source, step->object);
    }
    return value || !clear_ordinary_error() ? value : Py_NewRef(guards->absent);
}

static int is_equal(PyObject *a, PyObject *b) {
    if (a == b) return 1;
    if (Py_TYPE(a) != Py_TYPE(b)) return 0;
    if (PyFloat_Check(a)) return !memcmp(&((PyFloatObject *)a)->ob_fval, &((PyFloatObject *)b)->ob_fval, sizeof(double));
    int equal = PyObject_RichCompareBool(a, b, Py_EQ);
    if (equal < 0) clear_ordinary_error();
    return equal > 0;
}

static int has_keys(PyObject *dict, PyObject *keys) {
    if (!PyDict_Check(dict) || PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys)) return 0;
    PyObject *key;
    for (Py_ssize_t at = 0, i = 0; i < PyTuple_GET_SIZE(keys) && PyDict_Next(dict, &at, &key, NULL); i++)
        if (!is_equal(key, PyTuple_GET_ITEM(keys, i))) return 0;
    return 1;
}

/* `spec` is (the class of the storage, dtype, shape and strides as bytes, whether NumPy's own will do).
 * A size of -1 - k has to equal `sizes[k]`, and one of -1 - NAMED_SIZES - k sets that.
 * After the strides comes 'C' or 'F' if that order stands for them, or else 0. The least integer is any stride. */
static int is_such_an_array(PyObject *value, Py_ssize_t rank, PyObject *spec, int any_backing, npy_intp *sizes) {
    PyObject *class = PyTuple_GET_ITEM(spec, 0), *dtype = PyTuple_GET_ITEM(spec, 1);
    if (is_array(value)) {
        Array *root = root_of((Array *)value);
        if (!((Array *)value)->data || (root->backing && !any_backing) || (PyObject *)Py_TYPE(root) != class) return 0;
        value = ((Array *)value)->data;
    } else if ((PyObject *)Py_TYPE(value) != class &&
               (PyTuple_GET_ITEM(spec, 3) != Py_True || (rank >= 0 && !PyArray_CheckExact(value)))) {
        return 0;
    }
    if (rank < 0) return Py_TYPE(value) == ((PyArray_Descr *)dtype)->typeobj;
    PyArrayObject *array = (PyArrayObject *)value;
    if (!PyArray_Check(value) || PyArray_NDIM(array) != rank) return 0;
    const npy_intp *layout = (const npy_intp *)PyBytes_AS_STRING(PyTuple_GET_ITEM(spec, 2));
    int has_strides = 1;
    for (Py_ssize_t i = 0; i < rank; i++) {
        npy_intp size = PyArray_DIM(array, i), name = -1 - layout[i];
        if (name >= NAMED_SIZES) sizes[Py_MIN(name - NAMED_SIZES, NAMED_SIZES - 1)] = size;
        else if (size != (name < 0 ? layout[i] : sizes[name])) return 0;
        has_strides &= PyArray_STRIDE(array, i) == layout[rank + i] || layout[rank + i] == NPY_MIN_INTP;
    }
    npy_intp order = layout[2 * rank];
    if (!(order == 'C' ? PyArray_IS_C_CONTIGUOUS(array) : order == 'F' ? PyArray_IS_F_CONTIGUOUS(array) : has_strides)) return 0;
    return (PyObject *)PyArray_DESCR(array) == dtype || PyArray_EquivTypes(PyArray_DESCR(array), (PyArray_Descr *)dtype);
}

static int holds(Step *step, PyObject **registers, int any_backing, npy_intp *sizes) {
    PyObject *value = registers[step->source], *wanted = step->object;
    switch (step->opcode) {
    case IS: return value == wanted;
    case SAME: return (value == registers[step->number]) == (wanted == Py_True);
    case EQUAL: return is_equal(value, wanted);
    case TYPE: return (PyObject *)Py_TYPE(value) == wanted;
    case KEYS: return has_keys(value, wanted);
    case ARRAY: return is_such_an_array(value, step->number, wanted, any_backing, sizes);
    }
    Py_ssize_t length = PyObject_Length(value);
    if (length < 0) clear_ordinary_error();
    return length == step->number;
}

typedef struct {
    char *data, *low, *high; /* all NULL for what has no memory to share */
} Span;

static Span span_of(PyObject *value) {
    if (is_array(value)) value = ((Array *)value)->data;
    PyArrayObject *array = (PyArrayObject *)value;
    if (!PyArray_Check(value)) return (Span){NULL};
    Span span = {PyArray_DATA(array), PyArray_DATA(array), PyArray_BYTES(array) + PyArray_ITEMSIZE(array)};
    for (int i = 0; i < PyArray_NDIM(array); i++) {
        npy_intp reach = (PyArray_DIM(array, i) - 1) * PyArray_STRIDE(array, i);
        if (!PyArray_DIM(array, i)) return (Span){NULL};
        *(reach < 0 ? &span.low : &span.high) += reach;
    }
    return span;
}

/* Each written input is writeable, and lies against every other input as it did when compiled. */
static int overlaps_hold(Guards *guards, PyObject **registers) {
    Input *inputs = guards->inputs;
    for (Py_ssize_t i = 0; i < guards->input_count; i++) {
        PyObject *value = registers[inputs[i].source];
        if (!inputs[i].written && inputs[i].leader == i) continue;
        Span own = span_of(value);
        if (own.data - span_of(registers[inputs[inputs[i].leader].source]).data != inputs[i].distance) return 0;
        if (!inputs[i].written) continue;
        if (!PyArray_ISWRITEABLE((PyArrayObject *)(is_array(value) ? ((Array *)value)->data : value))) return 0;
        for (Py_ssize_t j = 0; j < guards->input_count; j++) {
            if (inputs[j].leader == inputs[i].leader) continue;
            Span other = span_of(registers[inputs[j].source]);
            if (own.low < other.high && other.low < own.high) return 0;
        }
    }
    return 1;
}

typedef struct {
    PyObject **values, *on_stack[ON_STACK]; /* the registers, and room after them for the inputs */
    Py_ssize_t filled;
    int any_backing; /* the rows of a batch will do for an array */
} Registers;

static void release(Registers *registers) {
    while (registers->filled) Py_DECREF(registers->values[--registers->filled]);
    if (registers->values != registers->on_stack) PyMem_Free(registers->values);
}

/* PASSED, RAISED, or what failed: the number of a step, OTHER_ARGUMENTS or OTHER_OVERLAPS. Call `release` after. */
static Py_ssize_t check(Guards *guards, PyObject *const *args, Py_ssize_t count, PyObject *names, Registers *registers) {
    registers->values = registers->on_stack;
    registers->filled = 0;
    if (!guards->description || count != guards->arguments || !is_equal(names, guards->names))
        return PyErr_Occurred() ? RAISED : OTHER_ARGUMENTS;
    Py_ssize_t room = guards->registers + guards->input_count;
    if (room > ON_STACK && !(registers->values = PyMem_New(PyObject *, room))) return PyErr_NoMemory(), RAISED;
    PyObject **values = registers->values;
    npy_intp sizes[NAMED_SIZES];
    for (Py_ssize_t i = 0; i < count; i++) values[registers->filled++] = Py_NewRef(args[i]);
    for (Py_ssize_t i = 0; i < guards->step_count; i++) {
        Step *step = guards->steps + i;
        if (step->opcode < IS) {
            PyObject *value = fetch(guards, step, values);
            if (!value) return RAISED;
            values[registers->filled++] = value;
        } else if (!holds(step, values, registers->any_backing, sizes)) {
            return PyErr_Occurred() ? RAISED : i;
        }
    }
    return overlaps_hold(guards, values) ? PASSED : OTHER_OVERLAPS;
}

static PyObject *tuple_of(PyObject *const *values, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(values[i]));
    return tuple;
}

static PyObject *guards_match(Guards *guards, PyObject *args) {
    PyObject *values, *names;
    Registers registers;
    registers.any_backing = 0;
    if (!PyArg_ParseTuple(args, "O!O|p", &PyTuple_Type, &values, &names, &registers.any_backing)) return NULL;
    Py_ssize_t failed = check(guards, PySequence_Fast_ITEMS(values), PyTuple_GET_SIZE(values), names, &registers);
    PyObject *outcome = NULL;
    if (failed != RAISED)
        outcome = failed == PASSED ? tuple_of(registers.values, registers.filled) : PyLong_FromSsize_t(failed);
    release(&registers);
    return outcome;
}

static int guards_init(Guards *guards, PyObject *args, PyObject *kwargs) {
    PyObject *steps, *inputs, *names, *absent;
    if (guards->steps) return PyErr_SetString(PyExc_TypeError, "guards are initialised once"), -1;
    if (!PyArg_ParseTuple(args, "O!O!nOO", &PyTuple_Type, &steps, &PyTuple_Type, &inputs, &guards->arguments, &names, &absent))
        return -1;
    guards->steps = PyMem_New(Step, (guards->step_count = PyTuple_GET_SIZE(steps)) + 1);
    guards->inputs = PyMem_New(Input, (guards->input_count = PyTuple_GET_SIZE(inputs)) + 1);
    if (!guards->steps || !guards->inputs) return PyErr_NoMemory(), -1;
    guards->registers = guards->arguments;
    for (Py_ssize_t i = 0; i < guards->step_count; i++) {
        Step *step = guards->steps + i;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(steps, i), "nnnO", &step->opcode, &step->source, &step->number, &step->object))
            return -1;
        guards->registers += step->opcode < IS;
    }
    for (Py_ssize_t i = 0; i < guards->input_count; i++) {
        Input *input = guards->inputs + i;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(inputs, i), "nnnn", &input->source, &input->leader, &input->distance, &input->written))
            return -1;
    }
    guards->names = Py_NewRef(names);
    guards->absent = Py_NewRef(absent);
    guards->description = Py_NewRef(steps);
    return 0;
}

static int guards_traverse(Guards *guards, visitproc visit, void *arg) {
    Py_VISIT(guards->description);
    Py_VISIT(guards->table);
    return 0;
}

static void guards_dealloc(Guards *guards) {
    PyObject_GC_UnTrack(guards);
    PyObject *owned[] = {guards->description, guards->names, guards->absent, guards->table, guards->output_spec};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(owned); i++) Py_XDECREF(owned[i]);
    PyMem_Free(guards->steps);
    PyMem_Free(guards->inputs);
    Py_TYPE(guards)->tp_free(guards);
}

/* An output spec is None, the position of an output, or a tuple or list of specs. */
static PyObject *built(PyObject *spec, PyObject *outputs, int plain) {
    if (PyLong_Check(spec)) {
        PyObject *output = PyList_GetItem(outputs, PyLong_AsSsize_t(spec));
        return Py_XNewRef(output && plain && is_array(output) ? ((Array *)output)->data : output);
    }
    if (!PyTuple_Check(spec) && !PyList_Check(spec)) Py_RETURN_NONE;
    PyObject *result = (PyTuple_Check(spec) ? PyTuple_New : PyList_New)(Py_SIZE(spec));
    for (Py_ssize_t i = 0; result && i < Py_SIZE(spec); i++)
        if (!(PySequence_Fast_ITEMS(result)[i] = built(PySequence_Fast_ITEMS(spec)[i], outputs, plain))) Py_CLEAR(result);
    return result;
}

static int is_given_arrays(Guards *guards, PyObject **registers) {
    for (Py_ssize_t i = 0; i < guards->arguments + guards->input_count; i++) {
        PyObject *value = registers[i < guards->arguments ? i : guards->inputs[i - guards->arguments].source];
        if (!PyArray_CheckExact(value) && is_array(value)) return 1;
    }
    return 0;
}

static int is_structured(Guards *guards) { return guards->table && Py_IS_TYPE(guards->table, &StructuredKernelType); }

/* What `table_run` or `structured_run` gave, or None if the replay needs Python. */
static PyObject *run_in_c(Guards *guards, Registers *registers) {
    if (is_structured(guards)) return structured_run(guards->table, registers->values);
    if (!guards->table || !Py_IS_TYPE(guards->table, &TableType) || !guards->output_spec) Py_RETURN_NONE;
    PyObject **inputs = registers->values + registers->filled;
    for (Py_ssize_t i = 0; i < guards->input_count; i++) {
        PyObject *input = inputs[i] = registers->values[guards->inputs[i].source];
        if (guards->inputs[i].written && is_array(input) && root_of((Array *)input)->pins) Py_RETURN_NONE;
    }
    return table_run(guards->table, inputs, guards->input_count);
}

static int is_leaf(PyObject *value) {
    return is_numeric(value) || value == Py_None || is_array(value) || PyFloat_CheckExact(value) || PyLong_CheckExact(value);
}

static PyObject *as_result(PyObject *leaf) {
    Array *array = is_numeric(leaf) ? (Array *)new_root(Py_NewRef(leaf)) : NULL;
    if (!array) return PyErr_Occurred() ? NULL : Py_NewRef(leaf);
    array->exposed = PyArray_CheckExact(leaf);
    return (PyObject *)array;
}

/* A leaf or a tuple of leaves is converted here, and anything else by Python. */
static PyObject *as_results(Compiled *function, PyObject *value) {
    if (is_leaf(value)) return as_result(value);
    int is_flat = PyTuple_CheckExact(value);
    for (Py_ssize_t i = 0; is_flat && i < Py_SIZE(value); i++) is_flat = is_leaf(PyTuple_GET_ITEM(value, i));
    if (!is_flat) return PyObject_CallMethod((PyObject *)function, "_as_results", "(O)", value);
    PyObject *tuple = PyTuple_New(Py_SIZE(value));
    for (Py_ssize_t i = 0; tuple && i < Py_SIZE(value); i++)
        if (!(PySequence_Fast_ITEMS(tuple)[i] = as_result(PyTuple_GET_ITEM(value, i)))) Py_CLEAR(tuple);
    return tuple;
}

static PyObject *run_python(Compiled *function, PyObject *const *args, size_t flags, PyObject *keywords) {
    PyObject *python = Py_NewRef(function->python), *result = PyObject_Vectorcall(python, args, flags, keywords);
    Py_DECREF(python);
    if (result && !function->gives_numpy) Py_SETREF(result, as_results(function, result));
    return result;
}

static int may_run_python(Compiled *function) { return function->python && function->python != Py_None; }

/* Filters are immutable and the tuple keeps them alive, so equal pointers are equal filters. */
static int filters_are_quiet(void) {
    if (!quiet_filters) return 1;
    PyObject *context = NULL, *known = PyList_GET_SIZE(quiet_filters) ? PyList_GET_ITEM(quiet_filters, 0) : Py_None;
    if (warnings_context != Py_None && PyContextVar_Get(warnings_context, NULL, &context) < 0) return PyErr_Clear(), 0;
    Py_INCREF(known);
    PyObject *filters = context ? PyObject_GetAttr(context, context_filters_name)
                                : Py_XNewRef(PyDict_GetItemWithError(warnings_globals, filters_name));
    if (!filters) PyErr_Clear();
    int is_quiet = filters && PyList_Check(filters) && PyTuple_Check(known) && Py_SIZE(filters) == Py_SIZE(known);
    for (Py_ssize_t i = 0; is_quiet && i < Py_SIZE(known); i++) is_quiet = PyList_GET_ITEM(filters, i) == PyTuple_GET_ITEM(known, i);
    Py_XDECREF(filters);
    Py_XDECREF(context);
    Py_DECREF(known);
    return is_quiet;
}

static int errors_are_quiet(void) {
    PyObject *state = NULL;
    if (!error_state || PyContextVar_Get(error_state, NULL, &state) < 0) return PyErr_Clear(), 0;
    Py_XDECREF(state);
    return PyList_GET_SIZE(quiet) && state == PyList_GET_ITEM(quiet, 0) && filters_are_quiet();
}

/* Now and then, tells a size-generic executable how long it has run, and with which inputs last. */
static int review(Guards *guards, Registers *registers, int64_t spent) {
    if ((guards->spent += spent) < NANOSECONDS_BETWEEN_REVIEWS) return 0;
    double seconds = guards->spent / 1e9;
    guards->spent = 0;
    PyObject *done = PyObject_CallMethod((PyObject *)guards, "review", "Nd", tuple_of(registers->values, registers->filled), seconds);
    Py_XDECREF(done);
    return !done;
}

static PyObject *call(Compiled *function, PyObject *const *args, size_t flags, PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(flags) + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    PyObject *names = count == PyVectorcall_NARGS(flags) ? Py_None : keywords;
    PyObject *list = function->executables, *answer = NULL;
    int usable = !disabling && nothing_is_active() && errors_are_quiet(), matched = 0;
    for (Py_ssize_t i = 0; usable && !matched && i < PyList_GET_SIZE(list); i++) {
        Guards *guards = (Guards *)PyList_GET_ITEM(list, i);
        if (!PyObject_TypeCheck(guards, &GuardsType) || !guards->uses_numpy_promotion) continue;
        Py_INCREF(guards);
        Registers registers;
        registers.any_backing = 0;
        Py_ssize_t verdict = check(guards, args, count, names, &registers);
        matched = verdict == PASSED || verdict == RAISED;
        if (verdict == PASSED && guards->runs_python && may_run_python(function)) {
            release(&registers);
            Py_DECREF(guards);
            return run_python(function, args, flags, keywords);
        }
        if (verdict == PASSED) {
            PyObject **items = PySequence_Fast_ITEMS(list);
            if (i && !guards->is_general && i < PyList_GET_SIZE(list) && items[i] == (PyObject *)guards) {
                memmove(items + 1, items, i * sizeof *items);
                items[0] = (PyObject *)guards;
            }
            int64_t start = guards->is_timed ? nanoseconds() : 0;
            PyObject *outcome = run_in_c(guards, &registers);
            if (outcome && PyList_CheckExact(outcome)) {
                function->has_cache_hit = guards->has_run = 1;
                int plain = function->gives_numpy && !is_given_arrays(guards, registers.values);
                if (!is_structured(guards)) answer = built(guards->output_spec, outcome, plain);
                else answer = plain ? Py_NewRef(PyList_GET_ITEM(outcome, 0)) : as_results(function, PyList_GET_ITEM(outcome, 0));
            } else if (outcome) {
                answer = PyObject_CallMethod((PyObject *)function, "_resume", "NOONO", tuple_of(args, count), names,
                                             guards, tuple_of(registers.values, registers.filled), outcome);
            }
            Py_XDECREF(outcome);
            if (start && answer && review(guards, &registers, nanoseconds() - start)) Py_CLEAR(answer);
        }
        release(&registers);
        Py_DECREF(guards);
    }
    if (matched) return answer;
    if (usable && function->python_call_count && may_run_python(function)) {
        function->python_call_count--;
        return run_python(function, args, flags, keywords);
    }
    return PyObject_CallMethod((PyObject *)function, "_call", "NO", tuple_of(args, count), names);
}

static PyObject *compiled_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Compiled *function = (Compiled *)type->tp_alloc(type, 0);
    if (!function) return NULL;
    function->call = (vectorcallfunc)call;
    /* A subclass inherits neither the fast calling convention nor calling a method without binding it. */
    if (type->tp_call == PyVectorcall_Call) type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR;
    if (!(function->executables = PyList_New(0))) Py_CLEAR(function);
    return (PyObject *)function;
}

static int compiled_traverse(Compiled *function, visitproc visit, void *arg) {
    Py_VISIT(function->executables);
    Py_VISIT(function->python);
    return 0;
}

static void compiled_dealloc(Compiled *function) {
    PyObject_GC_UnTrack(function);
    Py_XDECREF(function->executables);
    Py_XDECREF(function->python);
    Py_TYPE(function)->tp_free(function);
}

static PyObject *count_disabling(PyObject *unused, PyObject *change) {
    Py_ssize_t number = PyLong_AsSsize_t(change);
    if (number == -1 && PyErr_Occurred()) return NULL;
    disabling += number;
    Py_RETURN_NONE;
}

static PyObject *watch_errors(PyObject *unused, PyObject *args) {
    PyObject *variable, *list;
    if (!PyArg_ParseTuple(args, "O!O!", &PyContextVar_Type, &variable, &PyList_Type, &list)) return NULL;
    Py_XSETREF(error_state, Py_NewRef(variable));
    Py_XSETREF(quiet, Py_NewRef(list));
    Py_RETURN_NONE;
}

static PyObject *watch_filters(PyObject *unused, PyObject *args) {
    PyObject *globals, *variable, *list;
    if (!PyArg_ParseTuple(args, "O!OO!", &PyDict_Type, &globals, &variable, &PyList_Type, &list)) return NULL;
    if (!filters_name && !(filters_name = PyUnicode_InternFromString("filters"))) return NULL;
    if (!context_filters_name && !(context_filters_name = PyUnicode_InternFromString("_filters"))) return NULL;
    Py_XSETREF(warnings_globals, Py_NewRef(globals));
    Py_XSETREF(warnings_context, Py_NewRef(variable));
    Py_XSETREF(quiet_filters, Py_NewRef(list));
    Py_RETURN_NONE;
}

static PyTypeObject GuardsType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "ndflow.runtime._native.Guards",
    .tp_basicsize = sizeof(Guards),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)guards_init,
    .tp_traverse = (traverseproc)guards_traverse,
    .tp_dealloc = (destructor)guards_dealloc,
    .tp_methods = (PyMethodDef[]){{"match", (PyCFunction)guards_match, METH_VARARGS}, {NULL}},
    .tp_members = (PyMemberDef[]){{"table", T_OBJECT, offsetof(Guards, table)},
                                  {"output_spec", T_OBJECT, offsetof(Guards, output_spec)},
                                  {"is_general", T_BOOL, offsetof(Guards, is_general)},
                                  {"is_timed", T_BOOL, offsetof(Guards, is_timed)},
                                  {"uses_numpy_promotion", T_BOOL, offsetof(Guards, uses_numpy_promotion)},
                                  {"has_run", T_BOOL, offsetof(Guards, has_run)},
                                  {"runs_python", T_BOOL, offsetof(Guards, runs_python)},
                                  {NULL}}};

static PyTypeObject CompiledType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "ndflow.runtime._native.Compiled",
    .tp_basicsize = sizeof(Compiled),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = compiled_new,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Compiled, call),
    .tp_traverse = (traverseproc)compiled_traverse,
    .tp_dealloc = (destructor)compiled_dealloc,
    .tp_methods = (PyMethodDef[]){{"_count_disabling", count_disabling, METH_O | METH_STATIC},
                                  {"_watch_errors", watch_errors, METH_VARARGS | METH_STATIC},
                                  {"_watch_filters", watch_filters, METH_VARARGS | METH_STATIC},
                                  {NULL}},
    .tp_members = (PyMemberDef[]){{"_executables", T_OBJECT, offsetof(Compiled, executables), READONLY},
                                  {"_has_cache_hit", T_BOOL, offsetof(Compiled, has_cache_hit)},
                                  {"_python", T_OBJECT, offsetof(Compiled, python)},
                                  {"_python_call_count", T_PYSSIZET, offsetof(Compiled, python_call_count)},
                                  {"_gives_numpy", T_BOOL, offsetof(Compiled, gives_numpy)},
                                  {NULL}}};

int add_guards(PyObject *module) {
    return PyModule_AddType(module, &GuardsType) || PyModule_AddType(module, &CompiledType);
}
