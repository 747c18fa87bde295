/* A function with two bodies. While nothing is recording it hands its arguments to NumPy and wraps
 * the results. Otherwise, or when it meets an argument that it does not know, it calls Python's. */
#include "native.h"

#define DEEPEST 32
#define MAX_ARGUMENTS 24

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *numpy;       /* NumPy's function, the name of a method of the first argument, or None */
    PyObject *composition;
    PyObject *attributes;
    PyObject *decision;
    int read_inputs;       /* a call with just this many arguments writes nothing; 0 if none is known not to */
    char uses_threads;     /* whether the composition shares such a call among threads */
} Forwarder;

static int passes_as_it_is(PyObject *object) {
    return object == Py_None || PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyBool_Check(object) ||
           object == Py_Ellipsis || PyUnicode_Check(object) || PyComplex_CheckExact(object) ||
           PyType_Check(object) || PyArray_DescrCheck(object) || PyArray_IsScalar(object, Generic) ||
           PyRange_Check(object) || PyBytes_Check(object);
}

static PyObject *unwrapped_items(PyObject *sequence, Operands *met, int depth) {
    PyObject *copy = NULL; /* made at the first item that changes */
    int is_list = PyList_CheckExact(sequence);
    for (Py_ssize_t i = 0; i < Py_SIZE(sequence); i++) {
        PyObject *item = PySequence_Fast_ITEMS(sequence)[i];
        PyObject *replacement = unwrapped(item, met, depth + 1);
        if (replacement == item) {
            Py_DECREF(replacement);
            continue;
        }
        if (replacement && !copy) copy = PySequence_List(sequence);
        if (!replacement || !copy) {
            Py_XDECREF(replacement);
            Py_XDECREF(copy);
            return NULL;
        }
        if (PyList_SetItem(copy, i, replacement)) {
            Py_DECREF(copy);
            return NULL;
        }
    }
    if (!copy) return Py_NewRef(sequence);
    if (!is_list) Py_SETREF(copy, PyList_AsTuple(copy));
    return copy;
}

static int is_plain_bound(PyObject *bound) {
    return bound == Py_None || PyLong_Check(bound) || PyArray_IsScalar(bound, Integer);
}

PyObject *unwrapped(PyObject *object, Operands *met, int depth) {
    PyObject *data = object;
    if (is_array(object)) {
        if (!on_host((Array *)object)) return NULL;
        data = ((Array *)object)->data;
        met->pinned |= root_of((Array *)object)->pins != 0;
    } else if (!PyArray_CheckExact(object)) {
        if (passes_as_it_is(object)) return Py_NewRef(object);
        if (PySlice_Check(object)) {
            PySliceObject *slice = (PySliceObject *)object;
            int plain = is_plain_bound(slice->start) && is_plain_bound(slice->stop) && is_plain_bound(slice->step);
            return plain ? Py_NewRef(object) : NULL;
        }
        int nests = (PyTuple_CheckExact(object) || PyList_CheckExact(object)) && depth < DEEPEST;
        return nests ? unwrapped_items(object, met, depth) : NULL;
    }
    if (PyArray_CheckExact(data)) {
        if (met->count < MAX_OPERANDS) met->objects[met->count] = Py_NewRef(object);
        met->count++;
        met->largest = Py_MAX(met->largest, PyArray_SIZE((PyArrayObject *)data));
    }
    return Py_NewRef(data);
}

/* One call on its way back from NumPy. */
typedef struct {
    Forwarder *function;
    PyObject *const *args;
    Py_ssize_t positional;
    PyObject *names;
    Operands met;
} Call;

/* How to make the view again from its parent: (function, further arguments, keywords). */
static PyObject *step_of(Call *call) {
    Py_ssize_t named = call->names ? PyTuple_GET_SIZE(call->names) : 0;
    PyObject *further = PyTuple_New(call->positional - 1), *keywords = PyDict_New(), *step = NULL;
    int ok = further && keywords;
    for (Py_ssize_t i = 1; ok && i < call->positional; i++) {
        PyObject *argument = call->args[i];
        argument = PyList_CheckExact(argument) ? PyList_AsTuple(argument) : Py_NewRef(argument);
        if ((ok = argument != NULL)) PyTuple_SET_ITEM(further, i - 1, argument);
    }
    for (Py_ssize_t i = 0; ok && i < named; i++)
        ok = !PyDict_SetItem(keywords, PyTuple_GET_ITEM(call->names, i), call->args[call->positional + i]);
    if (ok) step = PyTuple_Pack(3, call->function->composition, further, keywords);
    Py_XDECREF(further);
    Py_XDECREF(keywords);
    return step;
}

/* Steals `result`. NULL with no error set means that it aliases an operand in a way that needs Python. */
static PyObject *wrapped_ndarray(PyObject *result, Call *call, int is_whole_result) {
    PyObject *owner = memory_owner(result);
    if (Py_REFCNT(result) == 1 && Py_REFCNT(owner) == 1 && PyArray_CHKFLAGS((PyArrayObject *)owner, NPY_ARRAY_OWNDATA))
        return new_root(result);
    Py_ssize_t known = Py_MIN(call->met.count, MAX_OPERANDS);
    Array *aliased = NULL;
    for (Py_ssize_t i = 0; i < known; i++) {
        Array *operand = (Array *)call->met.objects[i];
        if (!is_array(operand)) continue;
        if (operand->data == result) {
            Py_DECREF(result);
            return Py_NewRef(operand);
        }
        if (PyArray_Check(operand->data) && memory_owner(operand->data) == owner) aliased = operand;
    }
    if (aliased && is_whole_result && call->positional && call->args[0] == (PyObject *)aliased) {
        PyObject *step = step_of(call);
        if (step) return new_view(result, aliased, step, 0);
    } else if (!aliased && (call->met.count == known || is_whole_result)) {
        Array *shared = (Array *)new_root(result);
        if (shared) shared->exposed = 1;
        return (PyObject *)shared;
    }
    Py_DECREF(result);
    return NULL;
}

static PyObject *wrapped_result(PyObject *result, Call *call, int depth) {
    if (!result) return NULL;
    if (is_numeric(result))
        return PyArray_Check(result) ? wrapped_ndarray(result, call, depth == 0) : new_root(result);
    if (!(PyTuple_Check(result) || PyList_CheckExact(result)) || depth > 1) return result;
    /* The items move to a list of our own, so that an array that NumPy made has one reference. */
    PyObject *type = Py_NewRef(Py_TYPE(result)), *items = PySequence_List(result);
    Py_DECREF(result);
    for (Py_ssize_t i = 0; items && i < PyList_GET_SIZE(items); i++) {
        PyObject *item = PyList_GET_ITEM(items, i);
        PyList_SET_ITEM(items, i, Py_NewRef(Py_None));
        if (!(item = wrapped_result(item, call, depth + 1)) || PyList_SetItem(items, i, item)) Py_CLEAR(items);
    }
    if (items && type == (PyObject *)&PyTuple_Type)
        Py_SETREF(items, PyList_AsTuple(items));
    else if (items && type != (PyObject *)&PyList_Type)
        Py_SETREF(items, PyObject_CallMethod(type, "_make", "(O)", items));
    Py_DECREF(type);
    return items;
}

static PyObject *forward(Forwarder *function, PyObject *const *args, size_t flags, PyObject *names) {
    Call call = {.function = function, .args = args, .positional = PyVectorcall_NARGS(flags), .names = names};
    Py_ssize_t total = call.positional + (names ? PyTuple_GET_SIZE(names) : 0), ready = 0;
    PyObject *plain[MAX_ARGUMENTS], *result = NULL;
    if (!function->composition) return PyErr_Format(PyExc_TypeError, "this function was never initialised");
    int is_method = PyUnicode_Check(function->numpy);
    if (function->numpy != Py_None && total <= MAX_ARGUMENTS && call.positional >= is_method &&
        nothing_is_active()) {
        while (ready < total && (plain[ready] = unwrapped(args[ready], &call.met, 0))) ready++;
        /* Saved values are safe from a call that writes nothing. */
        int only_reads = ready == total && !names && total && total == function->read_inputs;
        if (only_reads) result = run_loop(function->decision, plain, total);
        if (!result && !PyErr_Occurred() &&
            (only_reads ? !(function->uses_threads && wants_threads(plain[0])) : ready == total && !call.met.pinned)) {
            int may_be_large = call.met.count ? call.met.largest >= POOLED_ELEMENTS : !only_reads;
            PyObject *previous = may_be_large ? enter_pool() : NULL;
            result = is_method ? PyObject_VectorcallMethod(function->numpy, plain, call.positional, names)
                               : PyObject_Vectorcall(function->numpy, plain, call.positional, names);
            leave_pool(previous);
        }
        while (ready) Py_DECREF(plain[--ready]);
        result = wrapped_result(result, &call, 0);
        let_go(&call.met);
    } else if (!names) {
        result = bind_again(function->decision, args, total);
    }
    if (result || PyErr_Occurred()) return result;
    return PyObject_Vectorcall(function->composition, args, flags, names);
}

static PyObject *forwarder_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Forwarder *function = (Forwarder *)type->tp_alloc(type, 0);
    if (!function) return NULL;
    function->call = (vectorcallfunc)forward;
    return (PyObject *)function;
}

static int forwarder_init(Forwarder *function, PyObject *args, PyObject *kwargs) {
    PyObject *numpy, *composition;
    if (!PyArg_ParseTuple(args, "OO", &numpy, &composition)) return -1;
    /* Running calls borrow both. */
    if (function->composition) return PyErr_SetString(PyExc_TypeError, "a function is initialised once"), -1;
    function->numpy = Py_NewRef(numpy);
    function->composition = Py_NewRef(composition);
    return 0;
}

static PyObject *forwarder_bind(PyObject *function, PyObject *instance, PyObject *type) {
    return !instance || instance == Py_None ? Py_NewRef(function) : PyMethod_New(function, instance);
}

static int forwarder_traverse(Forwarder *function, visitproc visit, void *arg) {
    Py_VISIT(function->numpy);
    Py_VISIT(function->composition);
    Py_VISIT(function->attributes);
    Py_VISIT(function->decision);
    return 0;
}

static int forwarder_clear(Forwarder *function) {
    Py_CLEAR(function->composition);
    Py_CLEAR(function->numpy);
    Py_CLEAR(function->attributes);
    Py_CLEAR(function->decision);
    return 0;
}

static void forwarder_dealloc(Forwarder *function) {
    PyObject_GC_UnTrack(function);
    forwarder_clear(function);
    Py_TYPE(function)->tp_free(function);
}

static PyMemberDef members[] = {
    {"_numpy", T_OBJECT, offsetof(Forwarder, numpy), READONLY},
    {"_composition", T_OBJECT, offsetof(Forwarder, composition), READONLY},
    {"_read_inputs", T_INT, offsetof(Forwarder, read_inputs)},
    {"_uses_threads", T_BOOL, offsetof(Forwarder, uses_threads)},
    {"_decision", T_OBJECT, offsetof(Forwarder, decision)},
    {NULL}};
static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {NULL}};

#define FORWARDER(name, flags, bind)                                                                 \
    {PyVarObject_HEAD_INIT(NULL, 0).tp_name = "ndflow.runtime._native." name,                        \
     .tp_basicsize = sizeof(Forwarder),                                                              \
     .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | flags,       \
     .tp_new = forwarder_new, .tp_init = (initproc)forwarder_init,                                   \
     .tp_dealloc = (destructor)forwarder_dealloc, .tp_traverse = (traverseproc)forwarder_traverse,   \
     .tp_clear = (inquiry)forwarder_clear, .tp_call = PyVectorcall_Call, .tp_descr_get = bind,       \
     .tp_vectorcall_offset = offsetof(Forwarder, call), .tp_dictoffset = offsetof(Forwarder, attributes), \
     .tp_members = members, .tp_getset = properties}
static PyTypeObject ForwarderType = FORWARDER("Forwarder", Py_TPFLAGS_BASETYPE, NULL);
static PyTypeObject MethodType = FORWARDER("Method", Py_TPFLAGS_METHOD_DESCRIPTOR, forwarder_bind);

int add_forwarder(PyObject *module) {
    return PyModule_AddType(module, &ForwarderType) || PyModule_AddType(module, &MethodType);
}
