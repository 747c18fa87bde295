/* What Python has decided about an operation whose operands are all float32, or all float64, or Python
 * numbers beside those: which primitive it is, and which of a ufunc's inner loops computes it. */
#include "native.h"

#include <float.h>

typedef struct {
    PyObject_HEAD
    PyObject *primitive, *ufunc; /* either may be None */
    int inputs, least_axes, loops[2];
} Decision;

typedef union {
    float narrow;
    double wide;
} Number;

static PyTypeObject DecisionType;
static PyArray_Descr *dtypes[2];

/* The position in `dtypes` of a NumPy array's or scalar's dtype, or -1. */
static int width_of(PyObject *data) {
    if (!PyArray_CheckExact(data))
        return Py_IS_TYPE(data, &PyFloatArrType_Type) ? 0 : Py_IS_TYPE(data, &PyDoubleArrType_Type) ? 1 : -1;
    PyArray_Descr *dtype = PyArray_DESCR((PyArrayObject *)data);
    return dtype == dtypes[0] ? 0 : dtype == dtypes[1] ? 1 : -1;
}

static int axes_of(PyObject *data) { return PyArray_CheckExact(data) ? PyArray_NDIM((PyArrayObject *)data) : 0; }

/* Converts a Python number, unless that could overflow, underflow or round twice, which NumPy must judge. */
static int to_number(PyObject *object, int width, Number *number) {
    double value;
    if (PyLong_CheckExact(object)) {
        int overflow;
        long whole = PyLong_AsLongAndOverflow(object, &overflow);
        if (overflow || whole != (int32_t)whole) return 0;
        value = (double)whole;
    } else if (PyFloat_CheckExact(object)) {
        value = PyFloat_AS_DOUBLE(object);
    } else {
        return 0;
    }
    if (width) return number->wide = value, 1;
    if (value != 0 && !(fabs(value) >= FLT_MIN && fabs(value) <= FLT_MAX)) return 0;
    return number->narrow = (float)value, 1;
}

static int is_one_value(PyArrayObject *array) {
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        if (PyArray_STRIDE(array, axis)) return 0;
    return 1;
}

PyObject *run_loop(PyObject *object, PyObject *const *data, Py_ssize_t count) {
    Decision *decision = (Decision *)object;
    if (!object || !Py_IS_TYPE(object, &DecisionType) || decision->ufunc == Py_None || count != decision->inputs)
        return NULL;
    PyArrayObject *model = NULL; /* a contiguous operand with the result's shape */
    for (Py_ssize_t i = 0; i < count; i++)
        if (axes_of(data[i]) > (model ? PyArray_NDIM(model) : 0) && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)data[i]))
            model = (PyArrayObject *)data[i];
    int width = model ? width_of((PyObject *)model) : -1;
    if (width < 0) return NULL;
    npy_intp size = PyArray_SIZE(model), unit = PyArray_ITEMSIZE(model), steps[3] = {0};
    if (!size || size >= THREADED_ELEMENTS) return NULL;
    char *starts[3];
    Number numbers[2];
    for (Py_ssize_t i = 0; i < count; i++) {
        PyArrayObject *array = (PyArrayObject *)data[i];
        starts[i] = (char *)&numbers[i];
        if (width_of(data[i]) != width) {
            if (!to_number(data[i], width, &numbers[i])) return NULL;
        } else if (!PyArray_CheckExact(data[i])) {
            PyArray_ScalarAsCtype(data[i], &numbers[i]);
        } else {
            if (!PyArray_ISALIGNED(array) || (PyArray_NDIM(array) && !PyArray_SAMESHAPE(array, model))) return NULL;
            starts[i] = PyArray_DATA(array);
            steps[i] = array != model && is_one_value(array) ? 0 : unit;
            if (steps[i] && !PyArray_IS_C_CONTIGUOUS(array)) return NULL;
        }
    }
    /* Allocating may run other Python code, which could replace an array's data. */
    for (Py_ssize_t i = 0; i < count; i++) Py_INCREF(data[i]);
    PyObject *previous = size >= POOLED_ELEMENTS ? enter_pool() : NULL;
    PyObject *result = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtypes[width]),
                                            PyArray_NDIM(model), PyArray_DIMS(model), NULL, NULL, 0, NULL);
    leave_pool(previous);
    if (result) {
        PyUFuncObject *ufunc = (PyUFuncObject *)decision->ufunc;
        int loop = decision->loops[width];
        starts[count] = PyArray_DATA((PyArrayObject *)result);
        steps[count] = unit;
        PyThreadState *released = size >= POOLED_ELEMENTS ? PyEval_SaveThread() : NULL;
        PyUFunc_clearfperr();
        ufunc->functions[loop](starts, &size, steps, ufunc->data ? ufunc->data[loop] : NULL);
        int troubles = PyUFunc_getfperr();
        if (released) PyEval_RestoreThread(released);
        if (troubles && PyUFunc_GiveFloatingpointErrors(ufunc->name, troubles) < 0) Py_CLEAR(result);
    }
    for (Py_ssize_t i = 0; i < count; i++) Py_DECREF(data[i]);
    return result;
}

PyObject *bind_again(PyObject *object, PyObject *const *values, Py_ssize_t count) {
    Decision *decision = (Decision *)object;
    if (!object || !Py_IS_TYPE(object, &DecisionType) || decision->primitive == Py_None || count != decision->inputs)
        return NULL;
    int width = -1, number_at = -1;
    for (int i = 0; i < count; i++) {
        if (is_plain(values[i])) {
            PyObject *data = ((Array *)values[i])->data;
            if (width_of(data) < 0 || (width >= 0 && width != width_of(data)) || axes_of(data) < decision->least_axes)
                return NULL;
            width = width_of(data);
        } else {
            number_at = i;
        }
    }
    Number number;
    if (width < 0 || (number_at >= 0 && (decision->least_axes || !to_number(values[number_at], width, &number))))
        return NULL;
    PyObject *interpreter = lone_interpreter();
    if (!interpreter) return NULL;
    PyObject *literal = number_at < 0 ? NULL : new_root(PyArray_Scalar(&number, dtypes[width], NULL));
    PyObject *operands = literal || number_at < 0 ? PyTuple_New(count) : NULL, *params = operands ? PyDict_New() : NULL;
    if (literal) ((Array *)literal)->literal = 1;
    for (int i = 0; operands && i < count; i++)
        PyTuple_SET_ITEM(operands, i, Py_NewRef(i == number_at ? literal : values[i]));
    PyObject *call[] = {interpreter, decision->primitive, operands, params};
    PyObject *result = params ? PyObject_VectorcallMethod(NAME("process"), call, 4, NULL) : NULL;
    RELEASE(params, operands, literal, interpreter);
    return result;
}

static int has_loop(PyUFuncObject *ufunc, int inputs, int loop, int type) {
    if (ufunc->nin != inputs || ufunc->nout != 1 || ufunc->core_enabled || loop < 0 || loop >= ufunc->ntypes) return 0;
    for (int i = 0; i <= inputs; i++)
        if (ufunc->types[loop * ufunc->nargs + i] != type) return 0;
    return ufunc->functions && ufunc->functions[loop];
}

static PyObject *decision_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *primitive, *ufunc = NULL;
    int inputs, axes, loops[2] = {0};
    if (!PyArg_ParseTuple(args, "Oii|O!ii", &primitive, &inputs, &axes, &PyUFunc_Type, &ufunc, loops, loops + 1))
        return NULL;
    if (inputs < 1 || inputs > 2) return PyErr_Format(PyExc_ValueError, "a decision is about one or two inputs");
    for (int width = 0; ufunc && width < 2; width++)
        if (!has_loop((PyUFuncObject *)ufunc, inputs, loops[width], dtypes[width]->type_num)) ufunc = NULL;
    Decision *decision = (Decision *)type->tp_alloc(type, 0);
    if (decision)
        *decision = (Decision){decision->ob_base, Py_NewRef(primitive), Py_NewRef(ufunc ? ufunc : Py_None),
                               inputs, axes, {loops[0], loops[1]}};
    return (PyObject *)decision;
}

static void decision_dealloc(Decision *decision) {
    Py_DECREF(decision->primitive);
    Py_DECREF(decision->ufunc);
    Py_TYPE(decision)->tp_free(decision);
}

static PyTypeObject DecisionType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "ndflow.runtime._native.Decision", .tp_basicsize = sizeof(Decision),
    .tp_flags = Py_TPFLAGS_DEFAULT, .tp_new = decision_new, .tp_dealloc = (destructor)decision_dealloc};

int add_decisions(PyObject *module) {
    dtypes[0] = PyArray_DescrFromType(NPY_FLOAT);
    dtypes[1] = PyArray_DescrFromType(NPY_DOUBLE);
    return PyModule_AddType(module, &DecisionType);
}
