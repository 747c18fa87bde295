/* The thread pool. Each thread starts on its own share of the chunks, which keeps data in one core's
 * cache from kernel to kernel, and then takes what the others have not claimed. So the caller never
 * waits for a worker that is asleep or has lost its core. Workers spin briefly, then sleep. */
#include "native.h"
#include "system.h"

#include <stdatomic.h>

#define MAX_THREADS 256
#define SPIN_NANOSECONDS 200000
#define MAX_RECURSION_BYTES (2 << 20)
/* For the Python callbacks and the library calls of the innermost frame. */
#define RESERVED_STACK_BYTES (256 << 10)
#define UNKNOWN_STACK_BYTES (64 << 10)

typedef struct {
    _Alignas(64) atomic_llong next;
    int64_t end;
} Share;

static struct {
    Task task;
    void *context;
    int threads;
    atomic_llong status;
    Share shares[MAX_THREADS];
} job;

static _Alignas(64) atomic_uint generation; /* odd while a job is open */
static _Alignas(64) atomic_int working, sleeping;
static atomic_int wanted = 1;
static atomic_flag busy = ATOMIC_FLAG_INIT;
static int workers;
static Lock lock = NEW_LOCK;
static Condition wake = NEW_CONDITION;

int64_t nanoseconds(void) { return read_clock(); }

/* The lowest address that compiled recursion may reach on this thread's stack. */
char *find_stack_limit(void) {
    static _Thread_local uintptr_t low, high;
    char marker;
    uintptr_t current = (uintptr_t)&marker;
    if (!high) high = 1, read_stack_bounds(&low, &high);
    /* A fiber runs outside the thread's bounds. */
    if (current < low || current > high) return (char *)(current - UNKNOWN_STACK_BYTES);
    return (char *)Py_MAX(low + RESERVED_STACK_BYTES, current - Py_MIN(current, MAX_RECURSION_BYTES));
}

static void work(int thread) {
    for (int i = 0; i < job.threads; i++) {
        Share *share = &job.shares[(thread + i) % job.threads];
        for (int64_t chunk; (chunk = atomic_fetch_add(&share->next, 1)) < share->end;) {
            int64_t status = job.task(job.context, chunk);
            if (status) atomic_store(&job.status, status);
        }
    }
}

static unsigned await_change(unsigned seen, int spin) {
    for (int64_t until = nanoseconds() + SPIN_NANOSECONDS; spin && nanoseconds() < until; yield_core())
        for (int i = 0; i < 64; i++, relax())
            if (atomic_load(&generation) != seen) return atomic_load(&generation);
    take_lock(&lock);
    atomic_fetch_add(&sleeping, 1);
    while (atomic_load(&generation) == seen) sleep_on(&wake, &lock);
    atomic_fetch_sub(&sleeping, 1);
    drop_lock(&lock);
    return atomic_load(&generation);
}

static void worker(int thread) {
    for (unsigned seen = 0;;) {
        seen = await_change(seen, thread < atomic_load(&wanted));
        if (seen % 2 == 0) continue;
        atomic_fetch_add(&working, 1);
        if (atomic_load(&generation) == seen && thread < job.threads) work(thread);
        atomic_fetch_sub(&working, 1);
    }
}

static void start_workers(int count) {
    static Errand errands[MAX_THREADS];
    for (; workers < count; workers++) {
        errands[workers] = (Errand){worker, workers + 1};
        if (!start_thread(errands + workers)) break;
    }
}

static int64_t run_alone(Task task, void *context, int64_t chunks) {
    int64_t status = 0;
    for (int64_t chunk = 0; chunk < chunks && !status; chunk++) status = task(context, chunk);
    return status;
}

static int64_t run_together(Task task, void *context, int64_t chunks, int threads, void (*watch)(void *context)) {
    if (workers < threads - 1) start_workers(threads - 1);
    job.task = task;
    job.context = context;
    job.threads = threads;
    atomic_store(&job.status, 0);
    for (int i = 0; i < threads; i++) {
        atomic_store(&job.shares[i].next, chunks * i / threads);
        job.shares[i].end = chunks * (i + 1) / threads;
    }
    atomic_fetch_add(&generation, 1);
    if (atomic_load(&sleeping)) {
        take_lock(&lock);
        wake_all(&wake);
        drop_lock(&lock);
    }
    work(0);
    atomic_fetch_add(&generation, 1);
    for (unsigned turns = 1; atomic_load(&working); turns++, relax()) {
        if (turns % 256 == 0) yield_core();
        if (turns % 4096 == 0 && watch) watch(context);
    }
    return atomic_load(&job.status);
}

/* Returns 0, or the status of a chunk that failed. The pool serves one caller; others work alone. */
static int64_t run_job(Task task, void *context, int64_t chunks, uintptr_t key, void (*watch)(void *context)) {
    int threads = (int)Py_MIN(atomic_load(&wanted), chunks);
    if (threads < 2 || atomic_flag_test_and_set(&busy)) return run_alone(task, context, chunks);
    if (key && !begin_job(key + 2 * (uintptr_t)chunks * 0x9E3779B1u)) threads = 1;
    int64_t status = threads > 1 ? run_together(task, context, chunks, threads, watch) : run_alone(task, context, chunks);
    if (key) end_job(threads);
    atomic_flag_clear(&busy);
    return status;
}

/* A `key` other than 0 names the work, and lets pacing.c keep it on this thread. */
int64_t run_chunks(Task task, void *context, int64_t chunks, uintptr_t key) { return run_job(task, context, chunks, key, NULL); }

/* While the caller waits for the last chunks it calls `watch`. */
int64_t run_watched_chunks(Task task, void *context, int64_t chunks, void (*watch)(void *context)) {
    return run_job(task, context, chunks, 0, watch);
}

/* A child of fork has none of the workers, and may have inherited their locks. */
static void forget_workers(void) {
    workers = 0;
    atomic_store(&generation, 0);
    atomic_store(&working, 0);
    atomic_store(&sleeping, 0);
    atomic_flag_clear(&busy);
    renew(&lock, &wake);
}

static PyObject *set_threads(PyObject *module, PyObject *argument) {
    long count = PyLong_AsLong(argument);
    if (count == -1 && PyErr_Occurred()) return NULL;
    atomic_store(&wanted, (int)Py_MAX(1, Py_MIN(count, MAX_THREADS)));
    Py_RETURN_NONE;
}

/* threadpoolctl tells this library from others of its name by this symbol. */
Py_EXPORTED_SYMBOL int ndflow_threads(void) { return atomic_load(&wanted); }

static PyObject *get_threads(PyObject *module, PyObject *unused) { return PyLong_FromLong(ndflow_threads()); }

static PyMethodDef functions[] = {
    {"set_threads", set_threads, METH_O}, {"get_threads", get_threads, METH_NOARGS}, {NULL}};

int add_threads(PyObject *module) {
    around_fork(NULL, NULL, forget_workers);
    return PyModule_AddFunctions(module, functions);
}
