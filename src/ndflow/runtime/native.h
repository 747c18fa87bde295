/* Declarations that the files of the extension share. */
#ifndef NDFLOW_NATIVE_H
#define NDFLOW_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <structmember.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL ndflow_array_api
#define PY_UFUNC_UNIQUE_SYMBOL ndflow_ufunc_api
#ifndef NDFLOW_MODULE
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#endif
#include <numpy/arrayobject.h>
#include <numpy/ufuncobject.h>

/* A string that is interned at its first use. Should that fail it is None, which makes its user raise. */
#define NAME(text) NAME_AT(__COUNTER__, text)
#define NAME_AT(place, text) interned(place + 0 * sizeof(char[place < MAX_NAMES ? 1 : -1]), text)
#define MAX_NAMES 128 /* in one file; one more does not compile */
static inline PyObject *interned(size_t place, const char *text) {
    static PyObject *names[MAX_NAMES];
    if (names[place] || (names[place] = PyUnicode_InternFromString(text))) return names[place];
    PyErr_Clear();
    return Py_None;
}
#define OBJECTS(...) (PyObject *[]){__VA_ARGS__}, sizeof((PyObject *[]){__VA_ARGS__}) / sizeof(PyObject *)
#define RELEASE(...) release_all(OBJECTS(__VA_ARGS__))
static inline void release_all(PyObject **objects, size_t count) {
    for (size_t i = 0; i < count; i++) Py_XDECREF(objects[i]);
}
/* A tuple of a given class. It steals the items, and is NULL if one of them is. */
#define RECORD(type, ...) new_record(type, OBJECTS(__VA_ARGS__))
static inline PyObject *new_record(PyTypeObject *type, PyObject **items, size_t count) {
    size_t present = 0;
    while (present < count && items[present]) present++;
    PyObject *tuple = present == count ? type->tp_alloc(type, count) : NULL;
    if (!tuple) release_all(items, count);
    for (size_t i = 0; tuple && i < count; i++) PyTuple_SET_ITEM(tuple, i, items[i]);
    return tuple;
}

/* array.c. The fields are explained in core/array.py. */
typedef struct Array {
    PyObject_HEAD
    PyObject *data;
    struct Array *root; /* NULL in a root itself */
    PyObject *parent, *step, *backing, *note, *weak_references;
    Py_ssize_t pins;
    uint64_t serial;
    char exposed, literal, step_is_key;
} Array;

extern PyTypeObject ArrayType;
#define is_array(object) PyObject_TypeCheck(object, &ArrayType)
static inline Array *root_of(Array *array) { return array->root ? array->root : array; }
/* Whether `data` holds the array's numbers. */
static inline int on_host(Array *array) { return array->data && !root_of(array)->backing; }

/* Whether it is an array of a class that computes none of its fields. */
int is_plain(PyObject *object);
int nothing_is_active(void);
/* The innermost interpreter, or NULL if there is none or another scope is set. */
PyObject *lone_interpreter(void);
int is_numeric(PyObject *object);
PyObject *memory_owner(PyObject *ndarray);
/* Each of these steals `data` (and `step`), and passes NULL through. */
PyObject *new_root(PyObject *data);
PyObject *new_view(PyObject *data, Array *parent, PyObject *step, int step_is_key);
int add_array(PyObject *module);

/* decisions.c. Each gives NULL with no error set where the decision, which may be NULL, does not apply. */
PyObject *run_loop(PyObject *decision, PyObject *const *data, Py_ssize_t count);
PyObject *bind_again(PyObject *decision, PyObject *const *values, Py_ssize_t count);
int add_decisions(PyObject *module);

/* forward.c */
#define MAX_OPERANDS 16
typedef struct {
    PyObject *objects[MAX_OPERANDS]; /* the arrays met, ndflow's or NumPy's; owned until `let_go` */
    Py_ssize_t count, largest;
    int pinned;
} Operands;
/* A new reference with each ndflow array replaced by its data, or NULL (maybe with no error set). */
PyObject *unwrapped(PyObject *object, Operands *met, int depth);
static inline void let_go(Operands *met) {
    for (Py_ssize_t i = Py_MIN(met->count, MAX_OPERANDS); i--;) Py_DECREF(met->objects[i]);
}
int add_forwarder(PyObject *module);

/* memory.c */
#define POOLED_ELEMENTS 4096
void *buffer_allocate(size_t bytes);
void buffer_release(void *buffer);
PyObject *enter_pool(void);
void leave_pool(PyObject *previous);
int add_memory(PyObject *module);

/* threads.c */
typedef int64_t (*Task)(void *context, int64_t chunk);
int64_t run_watched_chunks(Task task, void *context, int64_t chunks, void (*watch)(void *context));
int64_t run_chunks(Task task, void *context, int64_t chunks, uintptr_t key);
Py_EXPORTED_SYMBOL int ndflow_threads(void);
int64_t nanoseconds(void);
char *find_stack_limit(void);
int add_threads(PyObject *module);

/* pacing.c */
int begin_job(uintptr_t key);
void end_job(int threads);

/* launch.c */
extern PyTypeObject TableType;
PyObject *table_run(PyObject *table, PyObject *const *inputs, Py_ssize_t count);
#define NO_MEMORY (-2)
int64_t table_run_within(PyObject *table, char **slots, PyThreadState *thread, int64_t *position);
int add_launch(PyObject *module);

/* frames.c */
extern PyTypeObject StructuredKernelType;
PyObject *structured_run(PyObject *kernel, PyObject *const *registers);
int add_frames(PyObject *module);

/* guards.c */
int add_guards(PyObject *module);

/* ufuncs.c */
#define THREADED_ELEMENTS (1 << 17)
/* Whether pointwise work on this is worth an iteration through Python, which shares it among threads. */
static inline int wants_threads(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyArray_NDIM(array) && PyArray_SIZE(array) >= THREADED_ELEMENTS &&
           PyArray_IS_C_CONTIGUOUS(array) && (PyArray_TYPE(array) == NPY_FLOAT || PyArray_TYPE(array) == NPY_DOUBLE);
}
int add_ufuncs(PyObject *module);

#endif
