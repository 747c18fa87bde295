/* Threads for a structured kernel: for the elements of an array, and for the independent iterations of a loop.
 *
 * A loop starts on the calling thread, and is shared once the clock says that the rest is worth it. No result
 * depends on that. If a thread fails, what was written is put back and the caller makes the iterations again. */
#include "frames.h"

#include <stdatomic.h>

#define WORTH_SHARING 12000 /* nanoseconds */
#define ITERATIONS_WORTH_SHARING 40000
#define LONG_ENOUGH_TO_JUDGE 2000
#define MAX_CHUNKS 64
#define MAX_RECORD_BYTES (1 << 20)
#define MAX_BACKUP_BYTES (64 << 20)
#define CALM_RUNS 32

static atomic_int is_forced; /* tests share work of any size */
static atomic_llong shared_iterations;

typedef struct {
    void (*function)(void *context, int64_t begin, int64_t end, int64_t chunk);
    void *context;
    int64_t count, size;
} Sharing;

static int64_t run_share(void *context, int64_t chunk) {
    Sharing *job = context;
    return job->function(job->context, chunk * job->size, Py_MIN((chunk + 1) * job->size, job->count), chunk), 0;
}

/* Runs a range in chunks, each a multiple of `multiple` long, and returns how many there were. */
int64_t share_out(void (*function)(void *, int64_t, int64_t, int64_t), void *context, int64_t count,
                  int64_t work, int64_t multiple) {
    if (work < WORTH_SHARING && !(count && atomic_load(&is_forced))) return function(context, 0, count, 0), 1;
    int64_t chunks = 2;
    while (chunks < MAX_CHUNKS && (work /= 4) >= WORTH_SHARING) chunks *= 2;
    Sharing job = {function, context, count, ((count - 1) / (chunks * multiple) + 1) * multiple};
    chunks = (count - 1) / job.size + 1;
    return run_chunks(run_share, &job, chunks, atomic_load(&is_forced) ? 0 : (uintptr_t)function), chunks;
}

/* backends/cpu/structured/parallel_loops.py fills it. */
struct Iterations {
    /* With records it runs on a thread, and writes one for each iteration. */
    int64_t (*body)(Frame *, const int64_t *addresses, void *context, int64_t begin, int64_t end, int64_t *records);
    /* Adds records to the loop's totals and lists. Without any, it fails if the loop cannot be shared yet. */
    int64_t (*fold)(Frame *, const int64_t *addresses, void *context, int64_t count, int64_t *records);
    void *context;
    int64_t count, is_independent, record_words, has_threads_inside, can_fail;
    int64_t calm, calm_count; /* so many more runs of about so many iterations are taken to be short */
    int64_t span_count;
    struct {
        char *start;
        int64_t bytes;
    } spans[];
};

typedef struct Wave {
    Frame *caller;
    unsigned long thread;
    Iterations *iterations;
    const int64_t *addresses;
    int64_t *records, begin, end, size;
    atomic_int has_failed;
} Wave;

static void watch(void *context) {
    Wave *wave = context;
    if (wave->caller->error[0] || poll_signals(wave->caller)) atomic_store(&wave->has_failed, 1);
    leave_gil(wave->caller);
}

int64_t poll_wave(Wave *wave) {
    if (PyThread_get_thread_ident() == wave->thread) watch(wave);
    return atomic_load(&wave->has_failed) ? RAISED : DONE;
}

static int64_t run_part(void *context, int64_t chunk) {
    Wave *wave = context;
    Frame frame = {.fuel = FUEL, .kernel = wave->caller->kernel, .wave = wave};
    int64_t begin = wave->begin + chunk * wave->size, *records = wave->records + chunk * wave->size * wave->iterations->record_words;
    if (poll_wave(wave) ||
        wave->iterations->body(&frame, wave->addresses, wave->iterations->context, begin, Py_MIN(begin + wave->size, wave->end), records))
        atomic_store(&wave->has_failed, 1);
    return free_blocks(&frame), 0;
}

static int64_t backup_bytes(Iterations *iterations) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < iterations->span_count; i++) bytes += iterations->spans[i].bytes;
    return bytes;
}

static void move_spans(Iterations *iterations, char *backup, int puts_back) {
    for (int64_t i = 0; i < iterations->span_count; backup += iterations->spans[i++].bytes)
        if (iterations->spans[i].bytes)
            memcpy(puts_back ? iterations->spans[i].start : backup, puts_back ? backup : iterations->spans[i].start, iterations->spans[i].bytes);
}

static int is_worth_sharing(Iterations *iterations, int64_t count, double each) {
    int64_t bytes = backup_bytes(iterations);
    if (atomic_load(&is_forced)) return 1;
    if (count < (iterations->has_threads_inside ? 2 * ndflow_threads() : 2) || bytes > MAX_BACKUP_BYTES) return 0;
    return (each - 4 * iterations->record_words) * count > ITERATIONS_WORTH_SHARING + bytes / 2;
}

/* Returns DEOPTIMIZED if nothing has been done. */
static int64_t run_wave(Wave *wave, double each) {
    Iterations *iterations = wave->iterations;
    Frame *frame = wave->caller;
    int64_t count = wave->end - wave->begin, record_bytes = 8 * count * iterations->record_words, status = DEOPTIMIZED;
    int64_t chunks = (int64_t)Py_MIN(4 * each * count / ITERATIONS_WORTH_SHARING + 2, 32.0 * ndflow_threads());
    char *memory = buffer_allocate(record_bytes + backup_bytes(iterations) + 8);
    if (!memory) return status;
    wave->records = (int64_t *)memory;
    wave->size = (count - 1) / chunks + 1;
    move_spans(iterations, memory + record_bytes, 0);
    leave_gil(frame);
    run_watched_chunks(run_part, wave, (count - 1) / wave->size + 1, watch);
    if (frame->kernel->keeps_gil) take_gil(frame);
    if (frame->error[0]) status = RAISED;
    else if (!atomic_load(&wave->has_failed)) status = iterations->fold(frame, wave->addresses, iterations->context, count, wave->records);
    else if (!iterations->can_fail) status = (no_memory(frame, 0), RAISED);
    if (status == DEOPTIMIZED) move_spans(iterations, memory + record_bytes, 1);
    if (status == DONE) atomic_fetch_add(&shared_iterations, count);
    return buffer_release(memory), status;
}

/* The last iteration is always the caller's, since the code after the loop sees its values. */
int64_t run_iterations(Frame *frame, Iterations *iterations, const int64_t *addresses) {
    int64_t done = 0, last = iterations->count - 1, forced = atomic_load(&is_forced), status;
    int is_calm = iterations->calm > 0 && iterations->count <= 2 * iterations->calm_count && !forced;
    iterations->calm -= is_calm;
    if (is_calm || !iterations->is_independent || last < 2 || (ndflow_threads() < 2 && !forced))
        return iterations->body(frame, addresses, iterations->context, 0, iterations->count, NULL);
    int64_t start = nanoseconds(), before = start, taken = 0;
    double each = 0;
    for (int64_t batch = 1; done < last;) {
        int64_t most = iterations->record_words ? MAX_RECORD_BYTES / 8 / iterations->record_words + 2 : last;
        Wave wave = {frame, PyThread_get_thread_ident(), iterations, addresses, .begin = done, .end = Py_MIN(last, done + most)};
        if ((taken >= LONG_ENOUGH_TO_JUDGE || (forced && done)) && is_worth_sharing(iterations, wave.end - done, each) &&
            !iterations->fold(frame, addresses, iterations->context, 0, NULL)) {
            if ((status = run_wave(&wave, each)) == DEOPTIMIZED) break;
            if (status) return status;
            done = wave.end;
            before = nanoseconds();
            continue;
        }
        batch = Py_MIN(batch, last - done);
        if ((status = iterations->body(frame, addresses, iterations->context, done, done + batch, NULL))) return status;
        int64_t now = nanoseconds();
        each = (double)(taken = now - before) / batch;
        before = now;
        done += batch;
        batch *= taken < LONG_ENOUGH_TO_JUDGE / 4 && !forced ? 4 : 2;
    }
    if (done == last && before - start < ITERATIONS_WORTH_SHARING / 2) iterations->calm = CALM_RUNS, iterations->calm_count = iterations->count;
    return iterations->body(frame, addresses, iterations->context, done, iterations->count, NULL);
}

static PyObject *force_sharing(PyObject *module, PyObject *argument) {
    return PyBool_FromLong(atomic_exchange(&is_forced, argument == Py_True));
}

static PyObject *count_shared(PyObject *module, PyObject *unused) { return PyLong_FromLongLong(atomic_load(&shared_iterations)); }

static PyObject *is_sharing_forced(PyObject *module, PyObject *unused) { return PyBool_FromLong(atomic_load(&is_forced)); }

PyMethodDef iteration_functions[] = {{"force_sharing", force_sharing, METH_O},
                                {"is_sharing_forced", is_sharing_forced, METH_NOARGS},
                                {"shared_iterations", count_shared, METH_NOARGS},
                                {NULL}};
