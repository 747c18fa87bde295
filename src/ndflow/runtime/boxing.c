/* A structured kernel's calls of Python, with objects made from words and words made from objects. */
#include "frames.h"

enum { CONSTANT, REGISTER, SCALAR, ARRAY, CALL, LIST, EITHER, OBJECT };
enum { NUMPY_SCALAR = -1, PYTHON_SCALAR = -2, ANY_OBJECT = -3, CAPSULE = -4 };

#define MODEST ((int64_t)1 << 56)

/* From words to objects */

static void free_lent(PyObject *capsule) { buffer_release(PyCapsule_GetPointer(capsule, NULL)); }

static int is_whole(PyArrayObject *whole, char *data, PyArray_Descr *dtype, int rank, npy_intp *shape, npy_intp *strides) {
    int same = PyArray_BYTES(whole) == data && PyArray_NDIM(whole) == rank && PyArray_EquivTypes(PyArray_DESCR(whole), dtype);
    for (int i = 0; same && i < rank; i++)
        same = PyArray_DIM(whole, i) == shape[i] && (shape[i] < 2 || PyArray_STRIDE(whole, i) == strides[i]);
    return same;
}

/* (ARRAY, dtype, sizes, strides or None, is writeable) */
static PyObject *box_array(Frame *frame, PyObject *recipe, const int64_t **words) {
    Block *block = block_of((void *)*(*words)++);
    char *data = (char *)*(*words)++;
    PyArray_Descr *dtype = (PyArray_Descr *)ITEM(recipe, 1);
    PyObject *sizes = ITEM(recipe, 2), *steps = ITEM(recipe, 3);
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS], dense = PyDataType_ELSIZE(dtype);
    int rank = (int)PyTuple_GET_SIZE(sizes), flags = ITEM(recipe, 4) == Py_True ? NPY_ARRAY_WRITEABLE : 0;
    for (int i = 0; i < rank; i++) shape[i] = ITEM(sizes, i) == Py_None ? *(*words)++ : number(sizes, i);
    for (int i = 0; steps != Py_None && i < rank; i++)
        strides[i] = dense * (ITEM(steps, i) == Py_None ? *(*words)++ : number(steps, i));
    for (int i = rank; steps == Py_None && i--; dense *= Py_MAX(shape[i], 1)) strides[i] = dense;
    if (block->kind == INPUT) {
        int is_all = is_whole((PyArrayObject *)block->owner, data, dtype, rank, shape, strides) &&
                     (flags || !PyArray_ISWRITEABLE((PyArrayObject *)block->owner));
        if (is_all && frame->is_returning) return Py_NewRef(block->given);
        if (is_array(block->given)) root_of((Array *)block->given)->exposed = 1;
        if (is_all) return Py_NewRef(block->owner);
        flags &= PyArray_FLAGS((PyArrayObject *)block->owner);
    } else if (!block->owner) {
        if (!(block->owner = PyCapsule_New(block, NULL, free_lent))) return NULL;
        block->references++;
        block->link = frame->lent;
        frame->lent = block;
    }
    Py_INCREF(dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, strides, data, flags, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(block->owner))) Py_CLEAR(array);
    return array;
}

/* (SCALAR, dtype, 0 for NumPy's, 1 for Python's, or 2 if a flag follows) */
static PyObject *box_scalar(PyObject *recipe, const int64_t **words) {
    PyArray_Descr *dtype = (PyArray_Descr *)ITEM(recipe, 1);
    const void *data = *words;
    Py_ssize_t mode = number(recipe, 2);
    *words += PyDataType_ELSIZE(dtype) > 8 ? 2 : 1;
    if (mode == 2) mode = *(const char *)(*words)++;
    if (!mode) return PyArray_Scalar((void *)data, dtype, NULL);
    const double *parts = data;
    switch (dtype->kind) {
    case 'b': return PyBool_FromLong(*(const char *)data);
    case 'i': return PyLong_FromLongLong(*(const int64_t *)data);
    case 'f': return PyFloat_FromDouble(parts[0]);
    }
    return PyComplex_FromDoubles(parts[0], parts[1]);
}

static PyObject *box(Frame *frame, PyObject *recipe, const int64_t **words);

static PyObject *box_items(Frame *frame, PyObject *item_recipe, List *list) {
    PyObject *result = PyList_New(list->length);
    for (int64_t i = 0; result && i < list->length; i++) {
        const int64_t *item = list->items + i * list->words;
        if (!(PySequence_Fast_ITEMS(result)[i] = box(frame, item_recipe, &item))) Py_CLEAR(result);
    }
    return result;
}

/* A list that several references reach becomes one object. */
static PyObject *box_list(Frame *frame, PyObject *item_recipe, List *list) {
    if (block_of(list)->references == 1) return box_items(frame, item_recipe, list);
    if (!frame->boxed && !(frame->boxed = PyDict_New())) return NULL;
    PyObject *key = PyLong_FromVoidPtr(list), *result = key ? Py_XNewRef(PyDict_GetItem(frame->boxed, key)) : NULL;
    if (key && !result && (result = box_items(frame, item_recipe, list)) && PyDict_SetItem(frame->boxed, key, result)) Py_CLEAR(result);
    Py_XDECREF(key);
    return result;
}

static PyObject *box(Frame *frame, PyObject *recipe, const int64_t **words) {
    PyObject *made, *parts;
    switch (number(recipe, 0)) {
    case CONSTANT: return Py_NewRef(ITEM(recipe, 1));
    case REGISTER: return Py_NewRef(frame->registers[number(recipe, 1)]);
    case SCALAR: return box_scalar(recipe, words);
    case ARRAY: return box_array(frame, recipe, words);
    case OBJECT: return Py_NewRef(block_of((void *)*(*words)++)->owner);
    case LIST: return box_list(frame, ITEM(recipe, 1), (List *)*(*words)++);
    case EITHER: { /* a tuple of (recipe, words) */
        int64_t tag = *(*words)++;
        const int64_t *own = NULL;
        parts = ITEM(recipe, 1);
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(parts); *words += number(ITEM(parts, i++), 1))
            if (i == tag) own = *words;
        return box(frame, ITEM(ITEM(parts, tag), 0), &own);
    }
    }
    parts = ITEM(recipe, 2);
    made = PyTuple_New(PyTuple_GET_SIZE(parts));
    for (Py_ssize_t i = 0; made && i < PyTuple_GET_SIZE(parts); i++)
        if (!(PySequence_Fast_ITEMS(made)[i] = box(frame, ITEM(parts, i), words))) Py_CLEAR(made);
    if (made && ITEM(recipe, 1) != Py_None) Py_SETREF(made, PyObject_Call(ITEM(recipe, 1), made, NULL));
    return made;
}

/* From objects to words. Each gives DEOPTIMIZED for a value of another type. */

static int64_t unbox_scalar(PyObject *value, PyArray_Descr *dtype, Py_ssize_t kind, int64_t **words) {
    int64_t *word = (*words)++;
    if (kind == CAPSULE) return (*word = (int64_t)PyCapsule_GetPointer(value, "BitGenerator")) ? DONE : RAISED;
    *words += PyDataType_ELSIZE(dtype) > 8;
    if (kind == NUMPY_SCALAR) {
        if (!PyArray_IsScalar(value, Generic)) return DEOPTIMIZED;
        PyArrayObject *array = (PyArrayObject *)PyArray_FromScalar(value, NULL);
        if (!array) return RAISED;
        int fits = PyArray_EquivTypes(PyArray_DESCR(array), dtype);
        if (fits) memcpy(word, PyArray_DATA(array), PyDataType_ELSIZE(dtype));
        Py_DECREF(array);
        return fits ? DONE : DEOPTIMIZED;
    }
    int overflow = 0;
    if (dtype->kind == 'b' && PyBool_Check(value)) *(char *)word = value == Py_True;
    else if (dtype->kind == 'i' && PyLong_CheckExact(value)) *word = PyLong_AsLongLongAndOverflow(value, &overflow);
    else if (dtype->kind == 'f' && PyFloat_CheckExact(value)) memcpy(word, &((PyFloatObject *)value)->ob_fval, 8);
    else if (dtype->kind == 'c' && PyComplex_CheckExact(value)) memcpy(word, &((PyComplexObject *)value)->cval, 16);
    else return DEOPTIMIZED;
    return overflow ? DEOPTIMIZED : DONE;
}

static void describe_array(void *reference, void *data, PyArrayObject *array, int64_t **words) {
    *(*words)++ = (int64_t)reference;
    *(*words)++ = (int64_t)data;
    for (int i = 0; i < PyArray_NDIM(array); i++) *(*words)++ = PyArray_DIM(array, i);
}

static int64_t unbox_result(Frame *frame, PyObject *value, PyObject *wanted, int64_t **words) {
    PyArray_Descr *dtype = (PyArray_Descr *)ITEM(wanted, 0);
    Py_ssize_t kind = number(wanted, 1);
    if (kind == ANY_OBJECT) {
        void *reference = allocate_block(frame, 0, HELD);
        if (!reference) return RAISED;
        block_of(reference)->owner = Py_NewRef(value);
        return *(*words)++ = (int64_t)reference, DONE;
    }
    if (kind < 0) return unbox_scalar(value, dtype, kind, words);
    PyArrayObject *array = (PyArrayObject *)value;
    if (!PyArray_CheckExact(value) || PyArray_NDIM(array) != kind || !PyArray_EquivTypes(PyArray_DESCR(array), dtype))
        return DEOPTIMIZED;
    if (!(array = PyArray_GETCONTIGUOUS(array))) return RAISED;
    void *copy = allocate_block(frame, PyArray_NBYTES(array), MEMORY);
    if (copy) describe_array(copy, memcpy(copy, PyArray_DATA(array), PyArray_NBYTES(array)), array, words);
    Py_DECREF(array);
    return copy ? DONE : RAISED;
}

/* Takes back the memory that Python has let go of, and lets go of the objects that the kernel has. */
static void tidy(Frame *frame) {
    for (Block *block; (block = frame->lent);) {
        frame->lent = block->link;
        if (Py_REFCNT(block->owner) > 1) continue;
        PyCapsule_SetDestructor(block->owner, NULL);
        Py_CLEAR(block->owner);
        release_block(frame, block + 1);
    }
    for (Block *block; (block = frame->dead);) {
        frame->dead = block->link;
        Py_CLEAR(block->owner);
        block->references = 1;
        release_block(frame, block + 1);
    }
}

/* The results take the place of the arguments in `words`. */
int64_t call_host(Frame *frame, int64_t position, int64_t *words) {
    if (frame->wave) return RAISED;
    take_gil(frame);
    PyObject *host = ITEM(frame->kernel->hosts, position), *wanted = ITEM(host, 1);
    const int64_t *given = words;
    frame->is_returning = wanted == Py_None;
    PyObject *result = box(frame, ITEM(host, 0), &given);
    Py_CLEAR(frame->boxed);
    int64_t status = result ? DONE : RAISED;
    Py_ssize_t count = frame->is_returning ? 0 : PyTuple_GET_SIZE(wanted);
    if (frame->is_returning) frame->result = Py_XNewRef(result);
    int is_sequence = result && (PyTuple_Check(result) || PyList_Check(result));
    if (result && count && (is_sequence ? Py_SIZE(result) : 1) != count) status = DEOPTIMIZED;
    for (Py_ssize_t i = 0; !status && i < count; i++)
        status = unbox_result(frame, is_sequence ? PySequence_Fast_ITEMS(result)[i] : result, ITEM(wanted, i), &words);
    Py_ssize_t effect = result ? number(host, 2) : NO_EFFECT;
    int is_effect = effect != NO_EFFECT, may_deoptimize = frame->kernel->may_bail;
    if (effect == IRREVOCABLE && may_deoptimize) frame->holds_effects = 1;
    frame->skippable_count += effect == SKIPPABLE;
    if (is_effect && (!(frame->effects || (frame->effects = PyList_New(0))) || PyList_Append(frame->effects, result))) status = RAISED;
    if (status == RAISED) raised(frame);
    else if (is_effect && !frame->holds_effects && (frame->is_late || !may_deoptimize)) status = have_effects(frame);
    Py_XDECREF(result);
    tidy(frame);
    return status;
}

int64_t unbox_input(Frame *frame, PyObject *input, Block *block, int64_t **words) {
    PyObject *given = frame->registers[number(input, 0)], *value = given;
    Py_ssize_t kind = number(input, 2);
    if (is_array(given)) {
        Array *root = root_of((Array *)given);
        PyObject *done = root->pins ? PyObject_CallOneArg(frame->kernel->preserve, (PyObject *)root) : Py_NewRef(Py_None);
        if (!done) return RAISED;
        Py_DECREF(done);
        value = ((Array *)given)->data;
    }
    if (kind < 0) {
        int64_t *word = *words, status = unbox_scalar(value, (PyArray_Descr *)ITEM(input, 1), kind, words);
        return !status && PyLong_CheckExact(value) && (*word > MODEST || *word < -MODEST) ? DEOPTIMIZED : status;
    }
    PyArrayObject *array = (PyArrayObject *)value;
    if (ITEM(input, 3) == Py_True && !PyArray_ISWRITEABLE(array)) return DEOPTIMIZED;
    *block = (Block){.references = MODEST, .kind = INPUT, .owner = Py_NewRef(value), .given = given};
    return describe_array(block + 1, PyArray_DATA(array), array, words), DONE;
}
