/* All that differs between operating systems (locks, threads, the clock and pages).
 * The other files are ISO C11. Only the two pools include this, since windows.h takes many common names. */
#ifndef NDFLOW_SYSTEM_H
#define NDFLOW_SYSTEM_H

typedef struct {
    void (*function)(int);
    int argument;
} Errand; /* what a thread runs; it must outlive the thread */

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <windows.h>

typedef SRWLOCK Lock;
typedef CONDITION_VARIABLE Condition;
#define NEW_LOCK SRWLOCK_INIT
#define NEW_CONDITION CONDITION_VARIABLE_INIT

static inline void take_lock(Lock *lock) { AcquireSRWLockExclusive(lock); }
static inline void drop_lock(Lock *lock) { ReleaseSRWLockExclusive(lock); }
static inline void sleep_on(Condition *condition, Lock *lock) { SleepConditionVariableSRW(condition, lock, INFINITE, 0); }
static inline void wake_all(Condition *condition) { WakeAllConditionVariable(condition); }
static inline void renew(Lock *lock, Condition *condition) { InitializeSRWLock(lock), InitializeConditionVariable(condition); }
static inline void yield_core(void) { SwitchToThread(); }
static inline void relax(void) { YieldProcessor(); }
static inline void around_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {}
static inline void prefer_huge_pages(uintptr_t start, size_t bytes) {}

static inline unsigned __stdcall run_errand(void *errand) {
    ((Errand *)errand)->function(((Errand *)errand)->argument);
    return 0;
}

static inline int start_thread(Errand *errand) {
    HANDLE thread = (HANDLE)_beginthreadex(NULL, 0, run_errand, errand, 0, NULL);
    if (thread) CloseHandle(thread);
    return thread != NULL;
}

static inline void read_stack_bounds(uintptr_t *low, uintptr_t *high) {
    ULONG_PTR bounds[2];
    GetCurrentThreadStackLimits(bounds, bounds + 1);
    *low = bounds[0], *high = bounds[1];
}

static inline int64_t read_clock(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * 1000000000LL + ticks.QuadPart % rate.QuadPart * 1000000000LL / rate.QuadPart;
}

#else

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

typedef pthread_mutex_t Lock;
typedef pthread_cond_t Condition;
#define NEW_LOCK PTHREAD_MUTEX_INITIALIZER
#define NEW_CONDITION PTHREAD_COND_INITIALIZER

static inline void take_lock(Lock *lock) { pthread_mutex_lock(lock); }
static inline void drop_lock(Lock *lock) { pthread_mutex_unlock(lock); }
static inline void sleep_on(Condition *condition, Lock *lock) { pthread_cond_wait(condition, lock); }
static inline void wake_all(Condition *condition) { pthread_cond_broadcast(condition); }
static inline void renew(Lock *lock, Condition *condition) { pthread_mutex_init(lock, NULL), pthread_cond_init(condition, NULL); }
static inline void yield_core(void) { sched_yield(); }

static inline void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline void around_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}

static inline void prefer_huge_pages(uintptr_t start, size_t bytes) {
#ifdef MADV_HUGEPAGE
    madvise((void *)((start + 4095) & ~(uintptr_t)4095), bytes - 4096, MADV_HUGEPAGE);
#endif
}

static inline void *run_errand(void *errand) {
    ((Errand *)errand)->function(((Errand *)errand)->argument);
    return NULL;
}

static inline int start_thread(Errand *errand) {
    sigset_t all, before; /* signals belong to Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int started = !pthread_create(&thread, NULL, run_errand, errand);
    if (started) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

/* Leaves `low` and `high` unchanged if the system does not report them. */
static inline void read_stack_bounds(uintptr_t *low, uintptr_t *high) {
#if defined(__APPLE__)
    *high = (uintptr_t)pthread_get_stackaddr_np(pthread_self());
    *low = *high - pthread_get_stacksize_np(pthread_self());
#elif defined(__linux__)
    pthread_attr_t attributes;
    void *start;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes)) return;
    if (!pthread_attr_getstack(&attributes, &start, &size)) *low = (uintptr_t)start, *high = *low + size;
    pthread_attr_destroy(&attributes);
#endif
}

static inline int64_t read_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

#endif
#endif
