/* Buffers aligned to 64 bytes, as TensorFlow needs. All but the smallest are kept for reuse, up to a bound,
 * because the page faults of a fresh buffer cost as much as a kernel's work on it. */
#include "native.h"
#include "system.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes)
#endif

#define ALIGNMENT 64
#define SMALLEST_KEPT ((size_t)1 << 10)
#define MAX_BYTES_KEPT ((size_t)256 << 20)
#define MAX_BUFFERS_KEPT 16384
#define SIZES (16 * 19) /* from the smallest that is kept to the largest */
#define HUGE_PAGES_FROM ((size_t)4 << 20)
#define LAZY_ZEROS_FROM ((size_t)32 << 20)

typedef struct {
    void *block;
    size_t capacity;
} Header; /* stands just before the buffer */

/* A kept buffer is in two rings, of all sizes and of its own, by links in its first bytes. */
typedef struct Link {
    struct Link *older, *newer;
} Link;
enum { ALL, ALIKE };

static Lock lock = NEW_LOCK;
static Link all, alike[SIZES];
static size_t kept_count, kept_bytes;
static PyObject *handler_capsule;

static Header *header_of(void *buffer) { return (Header *)buffer - 1; }

/* Sixteen sizes to each doubling, so that buffers of nearly one size serve for each other. */
static size_t capacity_for(size_t bytes) {
    if (bytes < SMALLEST_KEPT) return bytes;
    size_t unit = SMALLEST_KEPT / 16;
    while (unit <= bytes / 32) unit *= 2;
    return (bytes + unit - 1) / unit * unit;
}

/* NULL for a size that is not kept. */
static Link *ring_for(size_t capacity) {
    if (capacity < SMALLEST_KEPT || capacity > MAX_BYTES_KEPT) return NULL;
    size_t units = capacity / (SMALLEST_KEPT / 16), doublings = 0;
    for (; units >= 32; units /= 2) doublings++;
    return alike + 16 * doublings + units - 16;
}

static void join(Link *link, Link *ring) {
    *link = (Link){ring->older ? ring->older : ring, ring};
    link->older->newer = ring->older = link;
}

static void *take(Link *buffer) {
    for (Link *link = buffer; link <= buffer + ALIKE; link++) link->older->newer = link->newer, link->newer->older = link->older;
    kept_count--;
    kept_bytes -= header_of(buffer)->capacity;
    ASAN_UNPOISON_MEMORY_REGION(buffer, header_of(buffer)->capacity);
    return buffer;
}

static void free_oldest(void) { free(header_of(take(all.newer))->block); }

/* Returns whether there was anything to give back. */
static int empty_pool(void) {
    take_lock(&lock);
    int had_some = kept_count > 0;
    while (kept_count) free_oldest();
    drop_lock(&lock);
    return had_some;
}

static void *fresh(size_t capacity, int zeroed) {
    size_t total = capacity + ALIGNMENT + sizeof(Header);
    char *block = zeroed ? calloc(1, total) : malloc(total);
    if (!block) return empty_pool() ? fresh(capacity, zeroed) : NULL;
    uintptr_t buffer = ((uintptr_t)block + sizeof(Header) + ALIGNMENT - 1) & ~(uintptr_t)(ALIGNMENT - 1);
    *header_of((void *)buffer) = (Header){block, capacity};
    if (capacity >= HUGE_PAGES_FROM) prefer_huge_pages(buffer, capacity);
    return (void *)buffer;
}

void *buffer_allocate(size_t bytes) {
    if (bytes > (size_t)PY_SSIZE_T_MAX / 2) return NULL;
    size_t capacity = capacity_for(bytes);
    void *buffer = NULL;
    Link *ring = ring_for(capacity);
    if (ring) {
        take_lock(&lock);
        if (ring->older && ring->older != ring) buffer = take(ring->older - ALIKE);
        drop_lock(&lock);
    }
    return buffer ? buffer : fresh(capacity, 0);
}

void buffer_release(void *buffer) {
    if (!buffer) return;
    size_t capacity = header_of(buffer)->capacity;
    Link *ring = ring_for(capacity), *links = buffer;
    if (!ring) {
        free(header_of(buffer)->block);
        return;
    }
    take_lock(&lock);
    while (kept_count == MAX_BUFFERS_KEPT || kept_bytes + capacity > MAX_BYTES_KEPT) free_oldest();
    ASAN_POISON_MEMORY_REGION(links + 2, capacity - 2 * sizeof(Link));
    join(links + ALL, &all);
    join(links + ALIKE, ring);
    kept_count++;
    kept_bytes += capacity;
    drop_lock(&lock);
}

static void *handle_malloc(void *context, size_t bytes) { return buffer_allocate(bytes); }
static void handle_free(void *context, void *buffer, size_t bytes) { buffer_release(buffer); }

static void *handle_calloc(void *context, size_t count, size_t size) {
    if (size && count > (size_t)PY_SSIZE_T_MAX / 2 / size) return NULL;
    size_t bytes = count * size;
    if (bytes >= LAZY_ZEROS_FROM) return fresh(capacity_for(bytes), 1);
    void *buffer = buffer_allocate(bytes);
    return buffer ? memset(buffer, 0, bytes) : NULL;
}

static void *handle_realloc(void *context, void *old, size_t bytes) {
    void *buffer = buffer_allocate(bytes);
    if (buffer && old) {
        memcpy(buffer, old, Py_MIN(bytes, header_of(old)->capacity));
        buffer_release(old);
    }
    return buffer;
}

static PyDataMem_Handler handler = {
    "ndflow", 1, {NULL, handle_malloc, handle_calloc, handle_realloc, handle_free}};

/* NumPy allocates from the pool until `leave_pool`. If it cannot be told to, its own allocator does. */
PyObject *enter_pool(void) {
    PyObject *previous = PyDataMem_SetHandler(handler_capsule);
    if (!previous) PyErr_Clear();
    return previous;
}

void leave_pool(PyObject *previous) {
    if (!previous) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyDataMem_SetHandler(previous));
    Py_DECREF(previous);
    PyErr_Restore(type, value, traceback);
}

static PyObject *pooled(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    if (count < 1) return PyErr_Format(PyExc_TypeError, "pooled needs a function to call");
    PyObject *previous = enter_pool();
    PyObject *result = PyObject_Vectorcall(args[0], args + 1, count - 1, names);
    leave_pool(previous);
    return result;
}

static PyObject *pooled_bytes(PyObject *module, PyObject *unused) { return PyLong_FromSize_t(kept_bytes); }

static void before_fork(void) { take_lock(&lock); }
static void after_fork(void) { drop_lock(&lock); }

static PyMethodDef functions[] = {
    {"pooled", (PyCFunction)(void (*)(void))pooled, METH_FASTCALL | METH_KEYWORDS},
    {"pooled_bytes", pooled_bytes, METH_NOARGS},
    {NULL}};

int add_memory(PyObject *module) {
    around_fork(before_fork, after_fork, after_fork);
    handler_capsule = PyCapsule_New(&handler, "mem_handler", NULL);
    return !handler_capsule || PyModule_AddFunctions(module, functions);
}
