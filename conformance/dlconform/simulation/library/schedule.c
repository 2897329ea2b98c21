/* The order in which work runs.
 *
 * Queued work forms a graph: each piece needs the one before it in its stream, the event that it
 * waits for, and whatever the legacy default stream implies. Any order that respects the graph is
 * one that a GPU might take. By default this file takes the least forgiving:
 *
 *   - nothing runs until the host waits for it, or for something that needs it;
 *   - of two pieces that the graph leaves unordered, the one queued later goes first.
 *
 * So a missing wait shows every time, even if the whole device is synchronised afterwards.
 * With DLCONFORM_SIM_EAGER=1, work runs in the order queued as soon as no gate holds it.
 */
#include "model.h"

#include <stdlib.h>
#include <string.h>

/* A caller that asks this often about one piece of work is spinning, and has to get on. */
enum { PATIENCE = 1000 };

typedef struct {
    Ticket *tickets; /* in rising order */
    size_t count;
} Needs;

typedef struct {
    Task task;
    Needs needs;
    int device;
    bool blocking, finished;
    unsigned polls;
    uint64_t search; /* the last search that came here, */
    Ticket wanted_by; /* and where it came from */
} Work;

typedef enum { MARKS_ONLY, ANY_WORK } Reach;

/* Holds tickets `first` up to `next`. It is emptied whenever all of them have finished. */
static struct {
    Work *work;
    size_t capacity, unfinished;
    Ticket first, next;
} queue = {.first = 1, .next = 1};
static Ticket last_legacy[MOST_DEVICES];
static uint64_t search;

static Work *work_of(Ticket ticket) { return &queue.work[ticket - queue.first]; }

static bool is_pending(Ticket ticket)
{
    return ticket >= queue.first && !work_of(ticket)->finished;
}

static void add_need(Needs *needs, Ticket ticket)
{
    if (!is_pending(ticket)) return;
    needs->tickets = resize(needs->tickets, (needs->count + 1) * sizeof(Ticket));
    size_t place = needs->count++;
    for (; place && needs->tickets[place - 1] > ticket; place--) {
        needs->tickets[place] = needs->tickets[place - 1];
    }
    needs->tickets[place] = ticket;
}

/* What the next piece of work in a stream would have to wait for. */
static Needs needs_of(const Stream *stream)
{
    Needs needs = {0};
    Ticket legacy = last_legacy[stream->device];
    add_need(&needs, stream->last);
    if (stream->handle == LEGACY_STREAM) {
        Ticket since = legacy < queue.first ? queue.first : legacy + 1;
        for (Ticket ticket = since; ticket < queue.next; ticket++) {
            const Work *work = work_of(ticket);
            if (work->blocking && work->device == stream->device) add_need(&needs, ticket);
        }
    } else if (stream->blocking) {
        add_need(&needs, legacy);
    }
    return needs;
}

Ticket submit(Stream *stream, Task task, Ticket after)
{
    Work work = {task, needs_of(stream), stream->device, .blocking = stream->blocking};
    hold(task.to.allocation);
    hold(task.from.allocation);
    add_need(&work.needs, after);
    if (queue.next - queue.first == queue.capacity) {
        queue.capacity = 2 * queue.capacity + 16;
        queue.work = resize(queue.work, queue.capacity * sizeof(Work));
    }
    *work_of(queue.next) = work;
    queue.unfinished++;
    if (stream->handle == LEGACY_STREAM) last_legacy[stream->device] = queue.next;
    return stream->last = queue.next++;
}

static bool needs_are_met(const Work *work)
{
    for (size_t i = 0; i < work->needs.count; i++) {
        if (is_pending(work->needs.tickets[i])) return false;
    }
    return true;
}

static bool can_run(const Work *work, Reach reach)
{
    if (!needs_are_met(work)) return false;
    bool touches_memory = work->task.kind != MARK && work->task.kind != GATE &&
                          work->task.kind != CALLBACK;
    return touches_memory ? reach == ANY_WORK : !is_held(&work->task);
}

static void run(Work *work)
{
    perform(&work->task);
    let_go(work->task.to.allocation);
    let_go(work->task.from.allocation);
    free(work->task.staged);
    free(work->needs.tickets);
    work->finished = true;
    if (--queue.unfinished == 0) queue.first = queue.next;
}

/* Moves the search on to a ticket, unless that has finished or the search has been there. */
static bool visit(Ticket ticket, Ticket wanted_by)
{
    if (!is_pending(ticket) || work_of(ticket)->search == search) return false;
    work_of(ticket)->search = search;
    work_of(ticket)->wanted_by = wanted_by;
    return true;
}

/* Runs a goal and what it needs, as far as gates allow: depth first, and the latest need first.
 * It does not recurse, because a stream may be longer than the stack is deep. */
static void pursue(Ticket goal, Reach reach)
{
    Ticket here = visit(goal, 0) ? goal : 0;
    while (here) {
        Work *work = work_of(here);
        /* A finished need stays finished, so it need not be looked at again. */
        Needs *needs = &work->needs;
        while (needs->count && !is_pending(needs->tickets[needs->count - 1])) needs->count--;
        size_t left = needs->count;
        while (left && !visit(needs->tickets[left - 1], here)) left--;
        if (left) {
            here = needs->tickets[left - 1];
        } else {
            here = work->wanted_by;
            if (can_run(work, reach)) run(work);
        }
    }
}

/* Returns whether all the goals have finished. */
static bool pursue_all(Needs goals, Reach reach)
{
    bool finished = true;
    search++;
    for (size_t i = goals.count; i--;) {
        pursue(goals.tickets[i], reach);
        finished &= !is_pending(goals.tickets[i]);
    }
    return finished;
}

static void finish_all(Needs goals)
{
    while (!pursue_all(goals, ANY_WORK)) {
        pause_unlocked();
        keep_up();
    }
}

static Status poll_all(Needs goals)
{
    if (pursue_all(goals, MARKS_ONLY)) return SUCCESS;
    size_t oldest = 0;
    while (!is_pending(goals.tickets[oldest])) oldest++;
    if (++work_of(goals.tickets[oldest])->polls < PATIENCE) return NOT_READY;
    return pursue_all(goals, ANY_WORK) ? SUCCESS : NOT_READY;
}

enum { EVERY_DEVICE = -1 };

static Needs pending_on(int device)
{
    Needs all = {0};
    for (Ticket ticket = queue.first; ticket < queue.next; ticket++) {
        if (device == EVERY_DEVICE || work_of(ticket)->device == device) add_need(&all, ticket);
    }
    return all;
}

void finish(Ticket goal) { finish_all((Needs){&goal, 1}); }

Status poll_work(Ticket goal) { return poll_all((Needs){&goal, 1}); }

void finish_stream(const Stream *stream)
{
    Needs goals = needs_of(stream);
    finish_all(goals);
    free(goals.tickets);
}

Status poll_stream(const Stream *stream)
{
    Needs goals = needs_of(stream);
    Status status = poll_all(goals);
    free(goals.tickets);
    return status;
}

void finish_device(int device)
{
    Needs goals = pending_on(device);
    finish_all(goals);
    free(goals.tickets);
}

static bool is_eager(void)
{
    static int eager = -1;
    if (eager < 0) {
        const char *setting = getenv("DLCONFORM_SIM_EAGER");
        eager = setting && strcmp(setting, "1") == 0;
    }
    return eager;
}

void run_what_can_run(void)
{
    keep_up();
    Needs goals = pending_on(EVERY_DEVICE);
    pursue_all(goals, ANY_WORK);
    free(goals.tickets);
}

/* There is no thread to play the device, so in eager mode every call does that for a moment. */
void keep_up(void)
{
    if (!is_eager()) return;
    for (Ticket ticket = queue.first; ticket < queue.next; ticket++) {
        if (is_pending(ticket) && can_run(work_of(ticket), ANY_WORK)) run(work_of(ticket));
    }
}

/* The host may be waiting for a callback by means of its own, so each counts as being waited for.
 * Returns whether any is queued, and gives the first whose turn has come, or the ticket 0. */
bool next_callback(Ticket *next, Callback *callback)
{
    bool queued = false;
    for (*next = queue.first; *next < queue.next; ++*next) {
        if (!is_pending(*next) || !work_of(*next)->task.callback.function) continue;
        queued = true;
        pursue_all((Needs){next, 1}, ANY_WORK);
        *callback = work_of(*next)->task.callback;
        if (needs_are_met(work_of(*next))) return true;
    }
    *next = 0;
    return queued;
}

void end_callback(Ticket ticket)
{
    work_of(ticket)->task.callback.function = NULL;
    run(work_of(ticket));
}
