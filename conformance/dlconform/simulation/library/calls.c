/* What happens around every call: the lock, the trace, and the record of what was missing. */
#include "model.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

_Thread_local Call this_call;
_Thread_local Status last_runtime_error;
Status device_fault;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static const char *missing, *missing_for_good;
/* Of fixed size: a trace that grew would pass for a framework's leak. Later calls are left out. */
static struct {
    char text[64 * 1024];
    size_t length;
} lines;

void lock(void) { pthread_mutex_lock(&mutex); }

void unlock(void) { pthread_mutex_unlock(&mutex); }

static void start_child(void)
{
    pthread_cond_init(&progress, NULL);
    unlock();
}

/* Otherwise a child could inherit the lock from a thread that it does not have. */
__attribute__((constructor)) static void hold_lock_across_forks(void)
{
    pthread_atfork(lock, unlock, start_child);
}

Status enter(Call call)
{
    lock();
    this_call = call;
    keep_up();
    return call.requires != NOTHING && device_fault ? device_fault : meet(call.requires, call.api);
}

Status leave(Status outcome)
{
    if (this_call.requires != NOTHING && device_fault) outcome = device_fault;
    if (this_call.api == RUNTIME_API && outcome != SUCCESS && outcome != NOT_READY) {
        last_runtime_error = outcome;
    }
    keep_up();
    unlock();
    return outcome;
}

/* A gate is opened by a plain store, which wakes nobody, so those who wait for one must poll. */
void pause_unlocked(void)
{
    enum { PAUSE = 200 * 1000, SECOND = 1000 * 1000 * 1000 };
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + PAUSE) / SECOND;
    until.tv_nsec = (until.tv_nsec + PAUSE) % SECOND;
    pthread_cond_timedwait(&progress, &mutex, &until);
}

void end_pauses(void) { pthread_cond_broadcast(&progress); }

Status lacks(const char *name)
{
    if (!missing) missing = name;
    return NOT_SUPPORTED;
}

Status lacks_for_good(const char *name)
{
    missing_for_good = name;
    return lacks(name);
}

Status refuse(const char *name, Api api)
{
    enter((Call){name, api, NOTHING, LEGACY_STREAM});
    return leave(lacks(name));
}

/* For the library's own records. Going on without one would give a wrong order of work. */
void *resize(void *block, size_t bytes)
{
    block = realloc(block, bytes);
    if (!block) {
        fputs("the simulated CUDA library is out of memory\n", stderr);
        abort();
    }
    return block;
}

void trace(const char *kind, Handle stream, Handle event, Address to, Address from, size_t bytes)
{
    enum { LONGEST_LINE = 256 };
    if (sizeof lines.text - lines.length < LONGEST_LINE) return;
    lines.length += snprintf(lines.text + lines.length, LONGEST_LINE,
                             "%s\t%s\t%lu\t%lu\t%lu\t%lu\t%zu\n",
                             kind, this_call.name, stream, event, to, from, bytes);
}

/* Runs all work that is not behind a shut gate, and forgets the calls so far. */
EXPORT void dlconform_sim_reset(void)
{
    lock();
    run_what_can_run();
    lines.length = 0;
    missing = missing_for_good;
    last_runtime_error = SUCCESS;
    unlock();
}

/* Queues work that faults, as a kernel with a bad pointer does. There being no kernels, this is how
 * tests plant such a fault. */
EXPORT Status dlconform_sim_fault(Handle handle)
{
    Stream *stream;
    Status unmet = enter((Call){__func__, DRIVER_API, CONTEXT, LEGACY_STREAM});
    return leave(unmet ?: find_stream(handle, &stream) ?: enqueue(stream, (Task){.kind = FAULT}));
}

/* The first call since the reset that the simulation lacks, or NULL. If this names one right
 * after a reset, part of the process has stopped working and it should be replaced. */
EXPORT const char *dlconform_sim_missing(void)
{
    lock();
    const char *name = missing;
    unlock();
    return name;
}

/* The calls since the reset, one a line: kind, function, stream, event, destination, source and
 * bytes, with tabs between. The text is valid until the next call into the library. */
EXPORT const char *dlconform_sim_trace(void)
{
    lock();
    const char *text = lines.length ? lines.text : "";
    unlock();
    return text;
}
