/* Streams and events. A handle is a number that is given out once, so a stale one is noticed.
 * Its low half is a slot, and its high half counts how often that slot has been used. A table that
 * only grew would pass for a leak in the framework. */
#include "model.h"

enum { FIRST_HANDLE = 0x100000, HANDLE_STEP = 16 };
enum { NON_BLOCKING = 1 };

typedef struct {
    enum { DESTROYED, STREAM, EVENT } kind;
    Handle handle;
    union {
        Handle next_vacant;
        Stream stream;
        struct {
            Ticket recorded;
            Handle recorded_on;
            Captured captured;
            int device;
        };
    };
} Object;

static struct {
    Object *all;
    size_t count, capacity;
    Handle vacant; /* the last handle that was destroyed, or 0 */
} objects;

#define ON_EACH_DEVICE(it) {{it, .device = 0, .blocking = true}, {it, .device = 1, .blocking = true}}
static Stream legacy[MOST_DEVICES] = ON_EACH_DEVICE(LEGACY_STREAM);
static _Thread_local Stream per_thread[MOST_DEVICES] = ON_EACH_DEVICE(PER_THREAD_STREAM);

static size_t slot_of(Handle handle) { return ((uint32_t)handle - FIRST_HANDLE) / HANDLE_STEP; }

static Handle next_handle(void)
{
    if (objects.vacant) return objects.vacant + ((Handle)1 << 32);
    return FIRST_HANDLE + HANDLE_STEP * objects.count;
}

static Status create(Handle *handle, Object object)
{
    object.handle = next_handle();
    TRY(GIVE(handle, object.handle));
    if (objects.vacant) {
        objects.vacant = objects.all[slot_of(object.handle)].next_vacant;
    } else if (objects.count++ == objects.capacity) {
        objects.capacity = 2 * objects.capacity + 16;
        objects.all = resize(objects.all, objects.capacity * sizeof object);
    }
    objects.all[slot_of(object.handle)] = object;
    return SUCCESS;
}

/* The result is valid until the lock is next released, which any wait may do. */
static Status find(Handle handle, unsigned kind, Object **object)
{
    if (slot_of(handle) >= objects.count) return INVALID_HANDLE;
    *object = &objects.all[slot_of(handle)];
    return (*object)->handle == handle && (*object)->kind == kind ? SUCCESS : INVALID_HANDLE;
}

/* Work that is queued already goes on, as do waits on it. */
static Status destroy(Handle handle, unsigned kind)
{
    Object *object;
    TRY(find(handle, kind, &object));
    *object = (Object){.kind = DESTROYED, .next_vacant = objects.vacant};
    objects.vacant = handle;
    return SUCCESS;
}

Status find_stream(Handle handle, Stream **stream)
{
    if (!handle) handle = this_call.default_stream;
    if (handle == LEGACY_STREAM || handle == PER_THREAD_STREAM) {
        *stream = (handle == LEGACY_STREAM ? legacy : per_thread) + current_device();
        /* Other streams know their context. These two belong to the current one. */
        return check_context(current_context);
    }
    Object *object;
    TRY(find(handle, STREAM, &object));
    *stream = &object->stream;
    return SUCCESS;
}

Status check_stream(Handle handle)
{
    Stream *stream;
    return find_stream(handle, &stream);
}

Status create_stream(Handle *handle, unsigned flags, int priority)
{
    if (flags & ~NON_BLOCKING) return INVALID_VALUE;
    Stream stream = {next_handle(), current_device(), .blocking = !flags, .priority = priority};
    return create(handle, (Object){.kind = STREAM, .stream = stream});
}

Status destroy_stream(Handle handle) { return destroy(handle, STREAM); }

Status stream_flags(Handle handle, unsigned *flags)
{
    Stream *stream;
    TRY(find_stream(handle, &stream));
    return GIVE(flags, stream->blocking ? 0 : NON_BLOCKING);
}

Status stream_priority(Handle handle, int *priority)
{
    Stream *stream;
    TRY(find_stream(handle, &stream));
    return GIVE(priority, stream->priority);
}

Status stream_device(Handle handle, int *device)
{
    Stream *stream;
    TRY(find_stream(handle, &stream));
    return GIVE(device, stream->device);
}

Status stream_context(Handle handle, Handle *context)
{
    int device;
    return stream_device(handle, &device) ?: GIVE(context, context_of(device));
}

Status stream_id(Handle handle, uint64_t *id)
{
    Stream *stream;
    TRY(find_stream(handle, &stream));
    return GIVE(id, stream->handle <= PER_THREAD_STREAM ? (uintptr_t)stream : stream->handle);
}

/* Finds a stream about whose work the host asks. Captured work never runs, so that is an error. */
static Status find_running(Handle handle, Stream **stream)
{
    TRY(find_stream(handle, stream) ?: check_implicit_order(*stream));
    return forbid_during_capture((*stream)->captured, CAPTURE_UNSUPPORTED);
}

Status query_stream(Handle handle)
{
    Stream *stream;
    return find_running(handle, &stream) ?: poll_stream(stream);
}

Status synchronise_stream(Handle handle)
{
    Stream *stream;
    TRY(find_running(handle, &stream));
    trace("sync", stream->handle, 0, 0, 0, 0);
    finish_stream(stream);
    return SUCCESS;
}

Status synchronise_device(int device)
{
    TRY(forbid_on_device(device));
    trace("sync", 0, 0, 0, 0, 0);
    finish_device(device);
    return SUCCESS;
}

Status wait_for_value(Handle handle, Address word, uint32_t value, unsigned flags)
{
    enum { COMPARISON_BITS = 3 };
    Stream *stream;
    Task gate = {.kind = GATE, .from.start = word, .value = value};
    gate.comparison = flags & COMPARISON_BITS;
    TRY(find_stream(handle, &stream));
    TRY(locate(&gate.from, sizeof value));
    if (gate.from.space == PAGEABLE || word % sizeof value) return INVALID_VALUE;
    trace("wait", stream->handle, 0, 0, word, sizeof value);
    return enqueue(stream, gate);
}

Status create_event(Handle *handle)
{
    return create(handle, (Object){.kind = EVENT, .device = current_device()});
}

Status destroy_event(Handle handle) { return destroy(handle, EVENT); }

Status record_event(Handle event_handle, Handle stream_handle)
{
    Object *event;
    Stream *stream;
    TRY(find(event_handle, EVENT, &event));
    TRY(find_stream(stream_handle, &stream) ?: check_implicit_order(stream));
    if (event->device != stream->device) return INVALID_HANDLE;
    trace("record", stream->handle, event_handle, 0, 0, 0);
    event->recorded_on = stream->handle;
    event->captured = stream->captured;
    event->recorded = is_captured(stream->captured) ? 0 : submit(stream, (Task){.kind = MARK}, 0);
    return SUCCESS;
}

/* The wait is for the record that is the latest now. Recording again does not move it. */
Status wait_for_event(Handle stream_handle, Handle event_handle, unsigned flags)
{
    enum { EXTERNAL = 1 };
    Object *event;
    Stream *stream;
    TRY(find(event_handle, EVENT, &event));
    TRY(find_stream(stream_handle, &stream) ?: check_implicit_order(stream));
    trace("wait", stream->handle, event_handle, 0, 0, 0);
    if (is_captured(event->captured)) return join_capture(stream, event->captured);
    if (is_captured(stream->captured)) {
        bool allowed = flags == EXTERNAL || !event->recorded_on;
        return allowed ? SUCCESS : forbid_during_capture(stream->captured, CAPTURE_ISOLATION);
    }
    submit(stream, (Task){.kind = MARK}, event->recorded);
    return SUCCESS;
}

Status query_event(Handle handle)
{
    Object *event;
    TRY(find(handle, EVENT, &event) ?: forbid_during_capture(event->captured, CAPTURED_EVENT));
    return poll_work(event->recorded);
}

Status synchronise_event(Handle handle)
{
    Object *event;
    TRY(find(handle, EVENT, &event) ?: forbid_during_capture(event->captured, CAPTURED_EVENT));
    trace("sync", event->recorded_on, handle, 0, 0, 0);
    finish(event->recorded);
    return SUCCESS;
}
