/* Stream capture: one at a time, and in the relaxed mode, which forbids the least.
 *
 * Captured work never runs, since there are no graphs to launch. What is left is the rules of
 * "Prohibited and Unhandled Operations" in the programming guide: a call that breaks one fails, and
 * spoils the capture.
 */
#include "model.h"

#include <stdlib.h>

enum { RELAXED = 2 };
enum { NOT_CAPTURING, ACTIVE, INVALIDATED }; /* CUstreamCaptureStatus */

static struct {
    uint64_t id, work; /* `work` has one bit for each piece */
    int status, device;
    Handle origin;
    bool blocking; /* whether a stream in it takes turns with the legacy one */
} capture;

bool is_captured(Captured place) { return capture.status && place.capture == capture.id; }

static Status spoil(Status failure)
{
    capture.status = INVALIDATED;
    return failure;
}

Status forbid_during_capture(Captured place, Status failure)
{
    return is_captured(place) ? spoil(failure) : SUCCESS;
}

Status forbid_on_device(int device)
{
    return capture.status && capture.device == device ? spoil(CAPTURE_UNSUPPORTED) : SUCCESS;
}

Status check_implicit_order(const Stream *stream)
{
    bool in_turn = capture.status && capture.blocking && capture.device == stream->device;
    return in_turn && stream->handle == LEGACY_STREAM ? spoil(CAPTURE_IMPLICIT) : SUCCESS;
}

Status begin_capture(Handle handle, int mode)
{
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (stream->handle == LEGACY_STREAM) return CAPTURE_UNSUPPORTED;
    if (is_captured(stream->captured)) return ILLEGAL_STATE;
    if (mode != RELAXED || capture.status) return lacks(this_call.name);
    capture = (typeof(capture)){
        capture.id + 1, 0, ACTIVE, stream->device, stream->handle, stream->blocking,
    };
    stream->captured = (Captured){capture.id, 0};
    return SUCCESS;
}

Status end_capture(Handle handle, Handle *graph)
{
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (!is_captured(stream->captured)) return ILLEGAL_STATE;
    if (stream->handle != capture.origin) return spoil(CAPTURE_UNMATCHED);
    Status status = stream->captured.after == capture.work ? SUCCESS : CAPTURE_UNJOINED;
    if (capture.status == INVALIDATED) status = CAPTURE_INVALIDATED;
    capture.status = NOT_CAPTURING;
    if (graph) *graph = status ? 0 : capture.id;
    return status;
}

Status capture_status(Handle handle, int *status, uint64_t *id)
{
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (id) *id = capture.id;
    return GIVE(status, is_captured(stream->captured) ? capture.status : NOT_CAPTURING);
}

/* A thread's mode matters only beside captures in the other modes. Frameworks save and restore it. */
Status exchange_capture_mode(int *mode)
{
    static _Thread_local int current;
    if (!mode) return INVALID_VALUE;
    int previous = current;
    current = *mode;
    return GIVE(mode, previous);
}

/* Hands work to the schedule, or to the capture if its stream is in one. */
Status enqueue(Stream *stream, Task task)
{
    Status status = check_implicit_order(stream);
    if (!status && !is_captured(stream->captured)) {
        submit(stream, task, 0);
        return SUCCESS;
    }
    free(task.staged);
    if (status || capture.status == INVALIDATED) return status ?: CAPTURE_INVALIDATED;
    if (capture.work == UINT64_MAX) return lacks(this_call.name);
    stream->captured.after |= capture.work + 1;
    capture.work |= capture.work + 1;
    return SUCCESS;
}

/* A stream that waits for a captured event is in the capture from then on. */
Status join_capture(Stream *stream, Captured event)
{
    if (stream->handle == LEGACY_STREAM) return spoil(CAPTURE_IMPLICIT);
    if (!is_captured(stream->captured)) stream->captured = (Captured){capture.id, 0};
    stream->captured.after |= event.after;
    capture.blocking |= stream->blocking;
    return SUCCESS;
}
