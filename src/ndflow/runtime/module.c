/* The module object, and the search for the user's line, which every recorded operation makes. */
#define NDFLOW_MODULE
#include "native.h"

static PyTypeObject *site_class;
static PyObject *libraries; /* how the names of the files that are not the user's start */

/* The innermost line outside the libraries. `depth` counts the frames inside it. */
static PyObject *site_outside(long *depth) {
    PyFrameObject *frame = site_class ? PyThreadState_GetFrame(PyThreadState_Get()) : NULL;
    if (!frame) return PyErr_Format(PyExc_TypeError, "the user's line needs a Python caller");
    for (*depth = 0;; ++*depth) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        Py_ssize_t inside = 0;
        for (Py_ssize_t i = 0; !inside && i < PyTuple_GET_SIZE(libraries); i++)
            inside = PyUnicode_Tailmatch(code->co_filename, PyTuple_GET_ITEM(libraries, i), 0, PY_SSIZE_T_MAX, -1);
        PyFrameObject *caller = inside > 0 ? PyFrame_GetBack(frame) : NULL;
        PyObject *found = caller || inside < 0 ? NULL
            : RECORD(site_class, Py_NewRef(code), PyLong_FromLong(PyFrame_GetLineNumber(frame)));
        Py_DECREF(code);
        Py_DECREF(frame);
        if (!(frame = caller)) return found;
    }
}

static PyObject *user_site(PyObject *module, PyObject *unused) { return site_outside(&(long){0}); }

static PyObject *user_depth(PyObject *module, PyObject *unused) {
    long depth;
    PyObject *site = site_outside(&depth);
    if (site) Py_SETREF(site, PyLong_FromLong(depth));
    return site;
}

static PyObject *configure_sites(PyObject *module, PyObject *args) {
    PyTypeObject *type;
    PyObject *prefixes;
    if (!PyArg_ParseTuple(args, "O!O!", &PyType_Type, &type, &PyTuple_Type, &prefixes)) return NULL;
    if (!PyType_IsSubtype(type, &PyTuple_Type)) return PyErr_Format(PyExc_TypeError, "a site is a named tuple");
    site_class = (PyTypeObject *)Py_NewRef(type);
    libraries = Py_NewRef(prefixes);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {{"user_site", user_site, METH_NOARGS}, {"user_depth", user_depth, METH_NOARGS},
                                  {"configure_sites", configure_sites, METH_VARARGS}, {NULL}};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "ndflow.runtime._native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    import_array();
    import_umath();
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
    if (add_array(module) || add_forwarder(module) || add_memory(module) || add_threads(module) ||
        add_launch(module) || add_frames(module) || add_guards(module) || add_ufuncs(module) || add_decisions(module))
        Py_CLEAR(module);
    return module;
}
