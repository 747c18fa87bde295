/* The base of ndflow's array. While nothing is recording, its operators and indexing go straight to
 * the NumPy array inside. Every other case goes to the Python function registered for the operator. */
#include "native.h"

static PyTypeObject *array_class = &ArrayType;
static PyObject *scopes;   /* the context variables that, when set, need Python's attention */
static PyObject *host;     /* the device whose scope changes nothing for arrays that are there already */
static PyObject *handlers; /* operator name -> Python function */
static PyObject *decisions; /* operator name -> Decision, for some */
static PyObject *plain_classes;
static int forwarding = 1;
static uint64_t arrays_made;

static int no_scope_from(Py_ssize_t first) {
    if (!forwarding || !scopes) return 0;
    for (Py_ssize_t i = first; i < PyTuple_GET_SIZE(scopes); i++) {
        PyObject *value;
        if (PyContextVar_Get(PyTuple_GET_ITEM(scopes, i), Py_None, &value) < 0) {
            PyErr_Clear();
            return 0;
        }
        int active = value != Py_None && value != host;
        Py_DECREF(value);
        if (active) return 0;
    }
    return 1;
}

int nothing_is_active(void) { return no_scope_from(0); }

PyObject *lone_interpreter(void) {
    PyObject *interpreter = NULL;
    if (no_scope_from(1) && PyContextVar_Get(PyTuple_GetItem(scopes, 0), Py_None, &interpreter) == 0 &&
        interpreter == Py_None)
        Py_CLEAR(interpreter);
    return interpreter;
}

int is_plain(PyObject *object) {
    int is_listed = Py_IS_TYPE(object, array_class);
    for (Py_ssize_t i = 0; !is_listed && plain_classes && i < PyList_GET_SIZE(plain_classes); i++)
        is_listed = (PyObject *)Py_TYPE(object) == PyList_GET_ITEM(plain_classes, i) && is_array(object);
    return is_listed && ((Array *)object)->data;
}

static int is_numeric_dtype(PyArray_Descr *dtype) {
    if (PyTypeNum_ISNUMBER(dtype->type_num)) return 1;
    const char *last = strrchr(dtype->typeobj->tp_name, '.');
    return last && !strcmp(last, ".bfloat16");
}

int is_numeric(PyObject *object) {
    if (PyArray_CheckExact(object)) return is_numeric_dtype(PyArray_DESCR((PyArrayObject *)object));
    if (PyFloat_Check(object)) return !PyFloat_CheckExact(object) && PyArray_IsScalar(object, Double);
    if (!PyArray_IsScalar(object, Generic)) return 0;
    PyArray_Descr *dtype = PyArray_DescrFromScalar(object);
    int numeric = dtype && is_numeric_dtype(dtype);
    Py_XDECREF(dtype);
    return numeric;
}

PyObject *memory_owner(PyObject *ndarray) {
    PyObject *base;
    while ((base = PyArray_BASE((PyArrayObject *)ndarray)) && PyArray_Check(base)) ndarray = base;
    return ndarray;
}

static PyObject *allocate(PyTypeObject *type, PyObject *data) {
    if (!data) return NULL;
    Array *array = (Array *)type->tp_alloc(type, 0);
    if (!array) {
        Py_DECREF(data);
        return NULL;
    }
    array->data = data;
    array->serial = ++arrays_made;
    return (PyObject *)array;
}

PyObject *new_root(PyObject *data) { return allocate(array_class, data); }

PyObject *new_view(PyObject *data, Array *parent, PyObject *step, int step_is_key) {
    Array *view = (Array *)new_root(data);
    if (!view) {
        Py_DECREF(step);
        return NULL;
    }
    view->root = (Array *)Py_NewRef(root_of(parent));
    view->parent = Py_NewRef(parent);
    view->step = step;
    view->step_is_key = (char)step_is_key;
    return (PyObject *)view;
}

static PyObject *wrapped(PyObject *result) { return result && is_numeric(result) ? new_root(result) : result; }

static PyObject *decision_for(PyObject *name) { return decisions ? PyDict_GetItem(decisions, name) : NULL; }

static PyObject *in_python(PyObject *name, PyObject *a, PyObject *b, PyObject *c) {
    PyObject *arguments[] = {a, b, c};
    Py_ssize_t count = c ? 3 : b ? 2 : 1;
    PyObject *result = bind_again(decision_for(name), arguments, count);
    if (result || PyErr_Occurred()) return result;
    PyObject *handler = handlers ? PyDict_GetItem(handlers, name) : NULL;
    if (!handler) return PyErr_Format(PyExc_TypeError, "ndflow arrays have no operator %S", name);
    return PyObject_Vectorcall(handler, arguments, count, NULL);
}

/* What NumPy should see in place of `object`, or NULL when Python has to decide. It is borrowed: take a
 * reference before NumPy runs, as `resize` in another thread or in a callback replaces an array's data. */
static inline PyObject *plain(PyObject *object) {
    if (is_array(object)) return on_host((Array *)object) ? ((Array *)object)->data : NULL;
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object) ||
        PyComplex_CheckExact(object) || PyArray_CheckExact(object) || PyArray_IsScalar(object, Generic))
        return object;
    return NULL;
}

static inline int is_large(PyObject *object) {
    return PyArray_CheckExact(object) && PyArray_SIZE((PyArrayObject *)object) >= POOLED_ELEMENTS;
}

static PyObject *in_numpy(binaryfunc operation, PyObject *x, PyObject *y) {
    PyObject *previous = is_large(x) || is_large(y) ? enter_pool() : NULL;
    /* With one reference NumPy would take the operand for a temporary that it may overwrite. */
    Py_INCREF(x);
    Py_INCREF(y);
    PyObject *result = operation(x, y);
    Py_DECREF(x);
    Py_DECREF(y);
    leave_pool(previous);
    return result;
}

static int are_for_threads(PyObject *x, PyObject *y) {
    if (!PyArray_CheckExact(x) || !PyArray_CheckExact(y)) return wants_threads(x) || wants_threads(y);
    return wants_threads(x) && wants_threads(y) && PyArray_SAMESHAPE((PyArrayObject *)x, (PyArrayObject *)y) &&
           PyArray_TYPE((PyArrayObject *)x) == PyArray_TYPE((PyArrayObject *)y);
}

static PyObject *binary(PyObject *a, PyObject *b, binaryfunc operation, PyObject *name) {
    PyObject *x = plain(a), *y = plain(b);
    if (!x || !y || !nothing_is_active() || (operation != PyNumber_MatrixMultiply && are_for_threads(x, y)))
        return in_python(name, a, b, NULL);
    PyObject *result = run_loop(decision_for(name), OBJECTS(x, y));
    return result || PyErr_Occurred() ? new_root(result) : wrapped(in_numpy(operation, x, y));
}

static PyObject *in_place(PyObject *a, PyObject *b, binaryfunc operation, PyObject *name) {
    PyObject *x = plain(a), *y = plain(b);
    if (!x || !y || root_of((Array *)a)->pins || !nothing_is_active()) return in_python(name, a, b, NULL);
    PyObject *result = in_numpy(operation, x, y);
    if (result != x || !PyArray_Check(x)) return wrapped(result);
    Py_DECREF(result);
    return Py_NewRef(a);
}

static PyObject *power_of(PyObject *x, PyObject *y) { return PyNumber_Power(x, y, Py_None); }
static PyObject *power_in_place(PyObject *x, PyObject *y) { return PyNumber_InPlacePower(x, y, Py_None); }

#define BINARY(name, operation, augmented)                                                                   \
    static PyObject *array_##name(PyObject *a, PyObject *b) { return binary(a, b, operation, NAME(#name)); } \
    static PyObject *array_i##name(PyObject *a, PyObject *b) { return in_place(a, b, augmented, NAME("i" #name)); }
BINARY(add, PyNumber_Add, PyNumber_InPlaceAdd)
BINARY(sub, PyNumber_Subtract, PyNumber_InPlaceSubtract)
BINARY(mul, PyNumber_Multiply, PyNumber_InPlaceMultiply)
BINARY(truediv, PyNumber_TrueDivide, PyNumber_InPlaceTrueDivide)
BINARY(floordiv, PyNumber_FloorDivide, PyNumber_InPlaceFloorDivide)
BINARY(mod, PyNumber_Remainder, PyNumber_InPlaceRemainder)
BINARY(lshift, PyNumber_Lshift, PyNumber_InPlaceLshift)
BINARY(rshift, PyNumber_Rshift, PyNumber_InPlaceRshift)
BINARY(and, PyNumber_And, PyNumber_InPlaceAnd)
BINARY(or, PyNumber_Or, PyNumber_InPlaceOr)
BINARY(xor, PyNumber_Xor, PyNumber_InPlaceXor)
BINARY(matmul, PyNumber_MatrixMultiply, PyNumber_InPlaceMatrixMultiply)
BINARY(pow, power_of, power_in_place)

static PyObject *array_power(PyObject *a, PyObject *b, PyObject *modulus) {
    return modulus == Py_None ? array_pow(a, b) : Py_NewRef(Py_NotImplemented);
}
static PyObject *array_ipower(PyObject *a, PyObject *b, PyObject *modulus) { return array_ipow(a, b); }
static PyObject *array_divmod(PyObject *a, PyObject *b) { return in_python(NAME("divmod"), a, b, NULL); }

#define UNARY(name, operation, finish)                                                                    \
    static PyObject *name##_of(PyObject *x, PyObject *unused) { return operation(x); }                    \
    static PyObject *array_##name(PyObject *a) {                                                          \
        PyObject *x = plain(a);                                                                           \
        if (!x || !nothing_is_active() || wants_threads(x)) return in_python(NAME(#name), a, NULL, NULL); \
        PyObject *result = run_loop(decision_for(NAME(#name)), &x, 1);                                    \
        return result || PyErr_Occurred() ? new_root(result) : finish(in_numpy(name##_of, x, x));         \
    }
UNARY(neg, PyNumber_Negative, wrapped)
UNARY(pos, PyNumber_Positive, wrapped)
UNARY(abs, PyNumber_Absolute, wrapped)
UNARY(invert, PyNumber_Invert, wrapped)
UNARY(float, PyNumber_Float, )
UNARY(int, PyNumber_Long, )
UNARY(index, PyNumber_Index, )

static int array_bool(PyObject *a) {
    PyObject *x = plain(a);
    PyObject *answer = x && nothing_is_active() ? Py_NewRef(x) : in_python(NAME("bool"), a, NULL, NULL);
    int truth = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    return truth;
}

static PyObject *array_compare(PyObject *a, PyObject *b, int comparison) {
    PyObject *names[] = {NAME("lt"), NAME("le"), NAME("eq"), NAME("ne"), NAME("gt"), NAME("ge")};
    PyObject *x = plain(a), *y = plain(b);
    if (!x || !y || !nothing_is_active()) return in_python(names[comparison], a, b, NULL);
    Py_INCREF(x);
    Py_INCREF(y);
    PyObject *result = PyObject_RichCompare(x, y, comparison);
    Py_DECREF(x);
    Py_DECREF(y);
    return wrapped(result);
}

static Py_hash_t array_hash(PyObject *a) {
    PyObject *answer = in_python(NAME("hash"), a, NULL, NULL);
    Py_hash_t hash = answer ? PyLong_AsSsize_t(answer) : -1;
    Py_XDECREF(answer);
    return hash;
}

/* The key that selects from `view`'s parent what `key` selects from `view`, where both are slices with no
 * step; else NULL. Without it, a loop of `x = x[1:]` would keep every view that it passed through. */
static PyObject *joined_slices(Array *view, PyObject *key) {
    PyObject *slices[] = {view->step, key}, *arrays[] = {view->parent, (PyObject *)view};
    Py_ssize_t offset = 0, length = 0, start, stop, step;
    for (int i = 0; i < 2; i++) {
        if (!slices[i] || !PySlice_Check(slices[i]) || !arrays[i] || !is_plain(arrays[i])) return NULL;
        if (PySlice_Unpack(slices[i], &start, &stop, &step) || step != 1 || (length = PyObject_Length(arrays[i])) < 0)
            return NULL;
        length = PySlice_AdjustIndices(length, &start, &stop, 1);
        offset += start;
    }
    return PyObject_CallFunction((PyObject *)&PySlice_Type, "nn", offset, offset + length);
}

static PyObject *array_getitem(PyObject *a, PyObject *key) {
    Operands met = {.count = 0};
    PyObject *x = Py_XNewRef(plain(a));
    PyObject *plain_key = x && nothing_is_active() ? unwrapped(key, &met, 0) : NULL;
    PyObject *result = plain_key ? PyObject_GetItem(x, plain_key) : NULL;
    int is_view = result && PyArray_Check(result) && PyArray_Check(x) && memory_owner(result) == memory_owner(x);
    Py_XDECREF(x);
    let_go(&met);
    if (!plain_key) return PyErr_Occurred() ? NULL : in_python(NAME("getitem"), a, key, NULL);
    PyObject *joined = is_view ? joined_slices((Array *)a, plain_key) : NULL;
    if (is_view && !joined && !PyErr_Occurred()) return new_view(result, (Array *)a, plain_key, 1);
    Py_DECREF(plain_key);
    if (is_view && !joined) Py_CLEAR(result);
    return joined ? new_view(result, (Array *)((Array *)a)->parent, joined, 1) : wrapped(result);
}

static int array_setitem(PyObject *a, PyObject *key, PyObject *value) {
    if (!value) {
        PyErr_SetString(PyExc_ValueError, "the elements of an array cannot be deleted");
        return -1;
    }
    Operands met = {.count = 0};
    PyObject *x = Py_XNewRef(plain(a)), *plain_key = NULL, *plain_value = NULL;
    int status = -1;
    if (x && !root_of((Array *)a)->pins && nothing_is_active() && (plain_key = unwrapped(key, &met, 0)) &&
        (plain_value = unwrapped(value, &met, 0))) {
        status = PyObject_SetItem(x, plain_key, plain_value);
    } else if (!PyErr_Occurred()) {
        PyObject *result = in_python(NAME("setitem"), a, key, value);
        status = result ? 0 : -1;
        Py_XDECREF(result);
    }
    Py_XDECREF(plain_key);
    Py_XDECREF(plain_value);
    Py_XDECREF(x);
    let_go(&met);
    return status;
}

static PyObject *array_item(PyObject *a, Py_ssize_t position) {
    PyObject *key = PyLong_FromSsize_t(position);
    PyObject *result = key ? PyObject_GetItem(a, key) : NULL;
    Py_XDECREF(key);
    return result;
}

static PyArrayObject *as_ndarray(Array *array) {
    return array->data && PyArray_CheckExact(array->data) ? (PyArrayObject *)array->data : NULL;
}

static PyObject *get_from_data(Array *array, void *name) {
    /* Through the attribute, which a subclass without data of its own may compute. */
    PyObject *data = array->data ? Py_NewRef(array->data) : PyObject_GetAttrString((PyObject *)array, "_data");
    PyObject *value = data ? PyObject_GetAttrString(data, name) : NULL;
    Py_XDECREF(data);
    return value;
}

static PyObject *get_shape(Array *array, void *name) {
    PyArrayObject *data = as_ndarray(array);
    if (data) return PyArray_IntTupleFromIntp(PyArray_NDIM(data), PyArray_DIMS(data));
    return array->data ? PyTuple_New(0) : get_from_data(array, name);
}

static int set_shape(Array *array, PyObject *shape, void *name) {
    PyObject *result = in_python(NAME("set_shape"), (PyObject *)array, shape ? shape : Py_None, NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *get_dtype(Array *array, void *name) {
    PyArrayObject *data = as_ndarray(array);
    if (data) return Py_NewRef(PyArray_DESCR(data));
    return array->data ? (PyObject *)PyArray_DescrFromScalar(array->data) : get_from_data(array, name);
}

static PyObject *get_ndim(Array *array, void *name) {
    PyArrayObject *data = as_ndarray(array);
    return array->data ? PyLong_FromLong(data ? PyArray_NDIM(data) : 0) : get_from_data(array, name);
}

static PyObject *get_size(Array *array, void *name) {
    PyArrayObject *data = as_ndarray(array);
    return array->data ? PyLong_FromSsize_t(data ? PyArray_SIZE(data) : 1) : get_from_data(array, name);
}

static Py_ssize_t array_length(Array *array) {
    PyObject *data = array->data ? Py_NewRef(array->data) : PyObject_GetAttrString((PyObject *)array, "_data");
    Py_ssize_t length = data ? PyObject_Length(data) : -1;
    Py_XDECREF(data);
    return length;
}

static PyObject *get_data(Array *array, void *unused) {
    return array->data ? Py_NewRef(array->data) : PyErr_Format(PyExc_AttributeError, "this array has no data");
}

static int check_data(PyObject *data) {
    if (data && is_numeric(data)) return 0;
    PyErr_SetString(PyExc_TypeError, "an ndflow array wraps a NumPy array or scalar of numbers");
    return -1;
}

static int set_data(Array *array, PyObject *data, void *unused) {
    if (check_data(data)) return -1;
    Py_XSETREF(array->data, Py_NewRef(data));
    return 0;
}

static PyObject *get_root(Array *array, void *unused) { return Py_NewRef(root_of(array)); }

static int set_root(Array *array, PyObject *root, void *unused) {
    if (!root || !is_array(root)) {
        PyErr_SetString(PyExc_TypeError, "the root of an array is an array");
        return -1;
    }
    Py_XSETREF(array->root, root == (PyObject *)array ? NULL : (Array *)Py_NewRef(root));
    return 0;
}

static PyObject *get_is_scalar(Array *array, void *unused) {
    return PyBool_FromLong(array->data && !as_ndarray(array));
}

static PyObject *get_backing(Array *array, void *unused) {
    PyObject *backing = root_of(array)->backing;
    return Py_NewRef(backing ? backing : Py_None);
}

static int set_backing(Array *array, PyObject *backing, void *unused) {
    Py_XSETREF(root_of(array)->backing, backing == Py_None ? NULL : Py_XNewRef(backing));
    return 0;
}

static int array_traverse(Array *array, visitproc visit, void *arg) {
    Py_VISIT(array->root);
    Py_VISIT(array->parent);
    Py_VISIT(array->step);
    Py_VISIT(array->backing);
    Py_VISIT(array->note);
    return 0;
}

static int array_clear(Array *array) {
    Py_CLEAR(array->parent);
    Py_CLEAR(array->step);
    Py_CLEAR(array->backing);
    Py_CLEAR(array->note);
    Py_CLEAR(array->root);
    return 0;
}

static void array_dealloc(Array *array) {
    PyObject_GC_UnTrack(array);
    Py_TRASHCAN_BEGIN(array, array_dealloc)
    if (array->weak_references) PyObject_ClearWeakRefs((PyObject *)array);
    array_clear(array);
    Py_CLEAR(array->data);
    Py_TYPE(array)->tp_free(array);
    Py_TRASHCAN_END
}

static PyObject *array_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Array *array = (Array *)type->tp_alloc(type, 0);
    if (array) array->serial = ++arrays_made;
    return (PyObject *)array;
}

#define SLOTS(slot, name) .nb_##slot = array_##name, .nb_inplace_##slot = array_i##name
static PyNumberMethods as_number = {
    SLOTS(add, add), SLOTS(subtract, sub), SLOTS(multiply, mul), SLOTS(true_divide, truediv),
    SLOTS(floor_divide, floordiv), SLOTS(remainder, mod), SLOTS(lshift, lshift), SLOTS(rshift, rshift),
    SLOTS(and, and), SLOTS(or, or), SLOTS(xor, xor), SLOTS(matrix_multiply, matmul), SLOTS(power, power),
    .nb_divmod = array_divmod, .nb_negative = array_neg, .nb_positive = array_pos, .nb_absolute = array_abs,
    .nb_invert = array_invert, .nb_float = array_float, .nb_int = array_int, .nb_index = array_index,
    .nb_bool = array_bool};
static PyMappingMethods as_mapping = {(lenfunc)array_length, array_getitem, array_setitem};
static PySequenceMethods as_sequence = {.sq_length = (lenfunc)array_length, .sq_item = array_item};

static PyGetSetDef properties[] = {
    {"shape", (getter)get_shape, (setter)set_shape, "The size of each axis.", "shape"},
    {"dtype", (getter)get_dtype, NULL, "The NumPy dtype of the elements.", "dtype"},
    {"ndim", (getter)get_ndim, NULL, "The number of axes.", "ndim"},
    {"size", (getter)get_size, NULL, "The number of elements.", "size"},
    {"strides", (getter)get_from_data, NULL, "The bytes between neighbours on each axis.", "strides"},
    {"itemsize", (getter)get_from_data, NULL, "The bytes in one element.", "itemsize"},
    {"nbytes", (getter)get_from_data, NULL, "The bytes in all elements.", "nbytes"},
    {"_data", (getter)get_data, (setter)set_data},
    {"_root", (getter)get_root, (setter)set_root},
    {"_backing", (getter)get_backing, (setter)set_backing},
    {"_is_scalar", (getter)get_is_scalar},
    {NULL}};

static PyMemberDef members[] = {
    {"_parent", T_OBJECT, offsetof(Array, parent)},
    {"_step", T_OBJECT, offsetof(Array, step)},
    {"_step_is_key", T_BOOL, offsetof(Array, step_is_key)},
    {"_note", T_OBJECT, offsetof(Array, note)},
    {"_pins", T_PYSSIZET, offsetof(Array, pins)},
    {"_serial", T_ULONGLONG, offsetof(Array, serial), READONLY},
    {"_exposed", T_BOOL, offsetof(Array, exposed)},
    {"_literal", T_BOOL, offsetof(Array, literal)},
    {NULL}};

PyTypeObject ArrayType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "ndflow.runtime._native.ArrayBase",
    .tp_basicsize = sizeof(Array),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = array_new,
    .tp_dealloc = (destructor)array_dealloc,
    .tp_traverse = (traverseproc)array_traverse,
    .tp_clear = (inquiry)array_clear,
    .tp_weaklistoffset = offsetof(Array, weak_references),
    .tp_as_number = &as_number,
    .tp_as_mapping = &as_mapping,
    .tp_as_sequence = &as_sequence,
    .tp_richcompare = array_compare,
    .tp_hash = array_hash,
    .tp_getset = properties,
    .tp_members = members};

static PyObject *wrap(PyObject *module, PyObject *data) {
    return check_data(data) ? NULL : new_root(Py_NewRef(data));
}

static PyObject *wrap_view(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 3 || !is_array(args[1])) return PyErr_Format(PyExc_TypeError, "expected data, parent, step");
    return check_data(args[0]) ? NULL : new_view(Py_NewRef(args[0]), (Array *)args[1], Py_NewRef(args[2]), 0);
}

/* `primitive.evaluate(*data, **params)` on the data of a tuple of arrays, or the loop that was decided for it. */
static PyObject *evaluate_data(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 3 || !PyTuple_Check(args[1]) || !PyDict_Check(args[2]))
        return PyErr_Format(PyExc_TypeError, "expected a primitive, a tuple and a dict");
    PyObject *data[MAX_OPERANDS], *result = NULL, *decision = NULL, *evaluate = NULL;
    Py_ssize_t size = PyTuple_GET_SIZE(args[1]), held = 0;
    for (; held < size && held < MAX_OPERANDS; held++) {
        Array *operand = (Array *)PyTuple_GET_ITEM(args[1], held);
        if (!is_array(operand) || !on_host(operand)) break;
        data[held] = Py_NewRef(operand->data);
    }
    if (held < size)
        result = Py_NewRef(Py_NotImplemented);
    else if ((decision = PyObject_GetAttr(args[0], NAME("decision"))) && !(result = run_loop(decision, data, size)) &&
             !PyErr_Occurred() && (evaluate = PyObject_GetAttr(args[0], NAME("evaluate"))))
        result = PyObject_VectorcallDict(evaluate, data, size, args[2]);
    release_all(data, held);
    RELEASE(decision, evaluate);
    return result;
}

static void add_pins(PyObject *arrays, int count) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(arrays); i++) {
        Array *array = (Array *)PyTuple_GET_ITEM(arrays, i);
        if (is_array(array) && as_ndarray(array)) root_of(array)->pins += count;
    }
}

/* `pin(arrays, most)` pins the storages of a tuple of arrays and returns the bytes of the largest. It returns -1
 * instead, unless all are host memory that only ndflow can write and each has fewer bytes than `most`. */
static PyObject *pin(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyTuple_Check(args[0])) return PyErr_Format(PyExc_TypeError, "expected a tuple and a size");
    Py_ssize_t most = PyLong_AsSsize_t(args[1]), largest = 0;
    if (most == -1 && PyErr_Occurred()) return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args[0]); i++) {
        Array *array = (Array *)PyTuple_GET_ITEM(args[0], i);
        if (!is_plain((PyObject *)array) || !on_host(array) || root_of(array)->exposed) return PyLong_FromLong(-1);
        if (as_ndarray(root_of(array))) largest = Py_MAX(largest, PyArray_NBYTES(as_ndarray(root_of(array))));
    }
    if (largest < most) add_pins(args[0], 1);
    return PyLong_FromSsize_t(largest < most ? largest : -1);
}

static PyObject *unpin(PyObject *module, PyObject *arrays) {
    if (!PyTuple_Check(arrays)) return PyErr_Format(PyExc_TypeError, "expected a tuple");
    add_pins(arrays, -1);
    Py_RETURN_NONE;
}

/* Whether two objects are arrays on the host, not scalars, of one shape and the very same dtype. */
static PyObject *are_alike(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    PyArrayObject *data[2] = {NULL, NULL};
    for (int i = 0; count == 2 && i < 2; i++)
        if (is_plain(args[i]) && on_host((Array *)args[i])) data[i] = as_ndarray((Array *)args[i]);
    return PyBool_FromLong(data[0] && data[1] && PyArray_DESCR(data[0]) == PyArray_DESCR(data[1]) &&
                           PyArray_SAMESHAPE(data[0], data[1]));
}

static PyObject *configure(PyObject *module, PyObject *args) {
    PyTypeObject *type;
    PyObject *classes, *variables, *functions, *decided;
    if (!PyArg_ParseTuple(args, "O!O!O!O!O!", &PyType_Type, &type, &PyList_Type, &classes,
                          &PyTuple_Type, &variables, &PyDict_Type, &functions, &PyDict_Type, &decided))
        return NULL;
    if (!PyType_IsSubtype(type, &ArrayType) || !PyTuple_GET_SIZE(variables))
        return PyErr_Format(PyExc_TypeError, "expected a subclass of ArrayBase and some scopes");
    array_class = (PyTypeObject *)Py_NewRef(type);
    Py_XSETREF(plain_classes, Py_NewRef(classes));
    Py_XSETREF(scopes, Py_NewRef(variables));
    Py_XSETREF(handlers, Py_NewRef(functions));
    Py_XSETREF(decisions, Py_NewRef(decided));
    Py_RETURN_NONE;
}

static PyObject *set_host(PyObject *module, PyObject *device) {
    Py_XSETREF(host, Py_NewRef(device));
    Py_RETURN_NONE;
}

static PyObject *set_forwarding(PyObject *module, PyObject *enabled) {
    forwarding = enabled == Py_True;
    Py_RETURN_NONE;
}

static PyObject *next_serial(PyObject *module, PyObject *unused) {
    return PyLong_FromUnsignedLongLong(arrays_made + 1);
}

static PyObject *address(PyObject *module, PyObject *data) {
    if (!PyArray_Check(data)) return PyErr_Format(PyExc_TypeError, "only a NumPy array has an address");
    return PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)data));
}

static PyMethodDef functions[] = {
    {"wrap", wrap, METH_O},
    {"wrap_view", (PyCFunction)(void (*)(void))wrap_view, METH_FASTCALL},
    {"evaluate_data", (PyCFunction)(void (*)(void))evaluate_data, METH_FASTCALL},
    {"pin", (PyCFunction)(void (*)(void))pin, METH_FASTCALL},
    {"unpin", unpin, METH_O},
    {"are_alike", (PyCFunction)(void (*)(void))are_alike, METH_FASTCALL},
    {"configure", configure, METH_VARARGS},
    {"set_host", set_host, METH_O},
    {"set_forwarding", set_forwarding, METH_O},
    {"next_serial", next_serial, METH_NOARGS},
    {"address", address, METH_O},
    {NULL}};

int add_array(PyObject *module) {
    return PyModule_AddType(module, &ArrayType) || PyModule_AddFunctions(module, functions);
}
