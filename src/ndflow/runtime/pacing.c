/* Decides whether short jobs use the thread pool, by now and then timing them the other way.
 *
 * What it costs to pass a cache line to another core varies sixfold between cores, and on a virtual machine
 * from second to second. At worst, threads make a stencil on 10,000 points ten times slower. All short jobs
 * switch together, since data has to travel wherever a shared job follows one that ran alone.
 * The caller holds the pool, so one thread at a time gets here. */
#include "native.h"

#define KINDS 1024
/* In nanoseconds. A job's cost includes some of the time before it, in which the caller fetches data back. */
#define SHORT_JOB 1000000
#define LONGEST_GAP 50000
#define SETTLING_TIME 200000
#define TRIAL_TIME 300000
#define FIRST_REST 1000000
#define TRIAL_JOBS 4
/* A rest lasts so many times as long as the trial before it. */
#define MIN_BACKOFF 4
#define MAX_BACKOFF 48

typedef struct {
    uintptr_t key;
    /* Its recent cost outside trials, and about what it takes one thread. */
    int64_t cost, work;
} Kind;

static Kind kinds[KINDS];
static struct {
    enum { RESTING, SETTLING, TRYING } phase;
    int is_alone, kinds, jobs, backoff;
    /* Until the next phase, and since the last rest. */
    int64_t left, spent;
    int64_t found, expected, began, ended;
    Kind *present;
} pace = {.backoff = MIN_BACKOFF, .left = FIRST_REST};

static Kind *kind_of(uintptr_t key) {
    size_t at = (size_t)((uint64_t)key * 0x9E3779B97F4A7C15u >> 40) % KINDS;
    while (kinds[at].key && kinds[at].key != key) at = (at + 1) % KINDS;
    if (kinds[at].key) return kinds + at;
    if (++pace.kinds > KINDS / 2) return memset(kinds, 0, sizeof kinds), pace.kinds = 0, kind_of(key);
    kinds[at] = (Kind){key, 0, SHORT_JOB};
    return kinds + at;
}

/* Jobs with one key are taken to be alike. The first of them uses the pool. Returns whether this one should. */
int begin_job(uintptr_t key) {
    pace.present = kind_of(key | 1);
    pace.began = nanoseconds();
    return pace.present->work >= SHORT_JOB || !pace.is_alone;
}

static void end_trial(void) {
    /* Threads get the benefit of the doubt. */
    int is_better = pace.found < (pace.is_alone ? 0.92 : 1.0) * pace.expected;
    int is_clear = pace.found > 1.3 * pace.expected;
    pace.backoff = is_better ? MIN_BACKOFF : Py_MIN(pace.backoff * (is_clear ? 4 : 2), MAX_BACKOFF);
    pace.is_alone ^= !is_better;
    pace.phase = RESTING;
    pace.left = pace.backoff * pace.spent;
}

void end_job(int threads) {
    Kind *kind = pace.present;
    int64_t now = nanoseconds(), cost = now - Py_MAX(pace.ended, pace.began - LONGEST_GAP);
    int is_short = kind->work < SHORT_JOB;
    kind->work = (now - pace.began) * threads;
    pace.ended = now;
    if (!is_short) return;
    pace.left -= cost;
    pace.spent += cost;
    if (pace.phase == RESTING) {
        /* New work may want the other way. */
        if (!kind->cost) pace.left = Py_MIN(pace.left, FIRST_REST);
        kind->cost = kind->cost ? (kind->cost + Py_MIN(cost, 2 * kind->cost)) / 2 : cost;
        if (pace.left < 0) pace.phase = SETTLING, pace.left = SETTLING_TIME, pace.spent = 0, pace.is_alone ^= 1;
    } else if (pace.phase == SETTLING) {
        if (pace.left < 0) pace.phase = TRYING, pace.left = TRIAL_TIME, pace.found = pace.expected = pace.jobs = 0;
    } else {
        if (kind->cost) pace.found += cost, pace.expected += kind->cost;
        if (++pace.jobs >= TRIAL_JOBS && pace.left < 0) end_trial();
    }
}
