/* Three ufuncs that NumPy lacks, and access to the inner loops of those that it has. */
#include "native.h"

#include <fenv.h>
#include <math.h>
#include <stdatomic.h>

#define LOOP(type, formula, x_step, y_step, out_step)                        \
    for (npy_intp i = 0; i < count; i++) {                                   \
        type x = *(type *)(xs + i * x_step), y = *(type *)(ys + i * y_step); \
        *(type *)(out + i * out_step) = formula;                             \
    }

#ifndef __has_attribute
#define __has_attribute(name) 0
#endif
#if defined(__x86_64__) && defined(__GLIBC__) && __has_attribute(target_clones)
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

/* The common strides get loops that vectorise. */
#define BINARY_LOOP(name, type, formula)                                                                    \
    WIDEST_VECTORS static void name(char **args, const npy_intp *sizes, const npy_intp *steps, void *unused) { \
        const npy_intp count = sizes[0], unit = sizeof(type);                                               \
        char *xs = args[0], *ys = args[1], *out = args[2];                                                  \
        if (steps[2] == unit && steps[0] == unit && steps[1] == unit) LOOP(type, formula, unit, unit, unit) \
        else if (steps[2] == unit && steps[0] == unit && steps[1] == 0) LOOP(type, formula, unit, 0, unit)  \
        else if (steps[2] == unit && steps[0] == 0 && steps[1] == unit) LOOP(type, formula, 0, unit, unit)  \
        else LOOP(type, formula, steps[0], steps[1], steps[2])                                              \
        if (fetestexcept(FE_INVALID)) feclearexcept(FE_INVALID);                                            \
    }

/* The product, except that zero beats infinity and NaN. */
#define ZERO_SAFE (((x == 0) | (y == 0)) ? 0 : x * y)
BINARY_LOOP(zero_safe_float, float, ZERO_SAFE)
BINARY_LOOP(zero_safe_double, double, ZERO_SAFE)

/* The part of a maximum's gradient that belongs to x. */
#define SHARE (x > y ? 1.0f : x == y ? 0.5f : 0.0f)
BINARY_LOOP(share_float, float, SHARE)
BINARY_LOOP(share_double, double, SHARE)
static PyUFuncGenericFunction share_loops[] = {share_float, share_double};

#define ZERO_SAFE_COMPLEX(name, type)                                                              \
    static void name(char **args, const npy_intp *sizes, const npy_intp *steps, void *unused) {    \
        for (npy_intp i = 0; i < sizes[0]; i++) {                                                  \
            type *x = (type *)(args[0] + i * steps[0]), *y = (type *)(args[1] + i * steps[1]);     \
            type *out = (type *)(args[2] + i * steps[2]);                                          \
            int zero = (x[0] == 0 && x[1] == 0) || (y[0] == 0 && y[1] == 0);                       \
            type real = x[0] * y[0] - x[1] * y[1], imaginary = x[0] * y[1] + x[1] * y[0];          \
            out[0] = zero ? 0 : real;                                                              \
            out[1] = zero ? 0 : imaginary;                                                         \
        }                                                                                          \
        feclearexcept(FE_INVALID);                                                                 \
    }
ZERO_SAFE_COMPLEX(zero_safe_complex_float, float)
ZERO_SAFE_COMPLEX(zero_safe_complex_double, double)

/* x * y + z with one rounding, for math.fma. */
static void fma_double(char **args, const npy_intp *sizes, const npy_intp *steps, void *unused) {
#define OPERAND(k) (*(double *)(args[k] + i * steps[k]))
    for (npy_intp i = 0; i < sizes[0]; i++) OPERAND(3) = fma(OPERAND(0), OPERAND(1), OPERAND(2));
}
static PyUFuncGenericFunction fma_loops[] = {fma_double};
static char fma_types[] = {NPY_DOUBLE, NPY_DOUBLE, NPY_DOUBLE, NPY_DOUBLE};

static PyUFuncGenericFunction loops[] = {zero_safe_float, zero_safe_double, zero_safe_complex_float,
                                         zero_safe_complex_double};
static void *loop_data[] = {NULL, NULL, NULL, NULL};
static char loop_types[] = {NPY_FLOAT,  NPY_FLOAT,  NPY_FLOAT,  NPY_DOUBLE,  NPY_DOUBLE,  NPY_DOUBLE,
                            NPY_CFLOAT, NPY_CFLOAT, NPY_CFLOAT, NPY_CDOUBLE, NPY_CDOUBLE, NPY_CDOUBLE};

/* (function, data) of the loop at a position in `ufunc.types`, or None where NumPy keeps it elsewhere. */
static PyObject *inner_loop(PyObject *module, PyObject *args) {
    PyUFuncObject *ufunc;
    int position;
    if (!PyArg_ParseTuple(args, "O!i", &PyUFunc_Type, &ufunc, &position)) return NULL;
    if (position < 0 || position >= ufunc->ntypes || !ufunc->functions || !ufunc->functions[position]) Py_RETURN_NONE;
    return Py_BuildValue("nn", (Py_ssize_t)ufunc->functions[position],
                         (Py_ssize_t)(ufunc->data ? ufunc->data[position] : NULL));
}

#define SPREAD_OPERANDS 4
#define SPREAD_CHUNK 16384

typedef struct {
    PyUFuncGenericFunction loop;
    void *data;
    int operands;
    npy_intp size, steps[SPREAD_OPERANDS];
    char *starts[SPREAD_OPERANDS];
    atomic_int flags;
} Spread;

static int64_t spread_chunk(void *context, int64_t chunk) {
    Spread *job = context;
    char *starts[SPREAD_OPERANDS];
    npy_intp count = Py_MIN(SPREAD_CHUNK, job->size - chunk * SPREAD_CHUNK);
    for (int i = 0; i < job->operands; i++) starts[i] = job->starts[i] + chunk * SPREAD_CHUNK * job->steps[i];
    feclearexcept(FE_ALL_EXCEPT);
    job->loop(starts, &count, job->steps, job->data);
    int flags = fetestexcept(FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID);
    if (flags) atomic_fetch_or(&job->flags, flags);
    return 0;
}

/* Runs an inner loop over contiguous arrays of one size, or with no axes, of which the last is the
 * output. Returns the floating-point troubles that arose, by their names in `np.errstate`. */
static PyObject *spread(PyObject *module, PyObject *args) {
    Py_ssize_t loop, data;
    PyObject *arrays;
    if (!PyArg_ParseTuple(args, "nnO!", &loop, &data, &PyTuple_Type, &arrays)) return NULL;
    Spread job = {(PyUFuncGenericFunction)loop, (void *)data, (int)PyTuple_GET_SIZE(arrays)};
    for (int i = 0; i < job.operands; i++) {
        PyArrayObject *array = (PyArrayObject *)PyTuple_GET_ITEM(arrays, i);
        if (i == SPREAD_OPERANDS || !PyArray_Check(array)) return PyErr_Format(PyExc_TypeError, "bad operands");
        job.starts[i] = PyArray_DATA(array);
        job.steps[i] = PyArray_NDIM(array) ? PyArray_ITEMSIZE(array) : 0;
        job.size = PyArray_SIZE(array);
    }
    Py_BEGIN_ALLOW_THREADS
    run_chunks(spread_chunk, &job, (job.size + SPREAD_CHUNK - 1) / SPREAD_CHUNK, 0);
    Py_END_ALLOW_THREADS
    static const int flags[] = {FE_DIVBYZERO, FE_OVERFLOW, FE_UNDERFLOW, FE_INVALID};
    static const char *names[] = {"divide", "over", "under", "invalid"};
    PyObject *troubles = PyDict_New();
    for (int i = 0; troubles && i < 4; i++)
        if (job.flags & flags[i] && PyDict_SetItemString(troubles, names[i], Py_True)) Py_CLEAR(troubles);
    return troubles;
}

static PyMethodDef functions[] = {{"inner_loop", inner_loop, METH_VARARGS}, {"spread", spread, METH_VARARGS}, {NULL}};

static int add_ufunc(PyObject *module, const char *name, PyUFuncGenericFunction *its_loops, char *types, int count, int inputs) {
    PyObject *ufunc = PyUFunc_FromFuncAndData(its_loops, loop_data, types, count, inputs, 1, PyUFunc_None, name, NULL, 0);
    int failed = !ufunc || PyModule_AddObjectRef(module, name, ufunc);
    Py_XDECREF(ufunc);
    return failed;
}

int add_ufuncs(PyObject *module) {
    return add_ufunc(module, "zero_safe_multiply", loops, loop_types, 4, 2) ||
           add_ufunc(module, "share", share_loops, loop_types, 2, 2) || add_ufunc(module, "fma", fma_loops, fma_types, 1, 3) ||
           PyModule_AddIntMacro(module, THREADED_ELEMENTS) || PyModule_AddFunctions(module, functions);
}
