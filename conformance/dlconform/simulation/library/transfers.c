/* Copies and fills, and when they make the host wait.
 *
 * This follows "API synchronization behavior" in NVIDIA's reference. Where that says only that a
 * call might wait, it does not, with one exception: a copy into pageable memory always waits,
 * because drivers do and frameworks rely on it.
 */
#include "model.h"

#include <stdlib.h>
#include <string.h>

static Status locate_rows(Rows *rows, size_t width, size_t height, bool must_be_known)
{
    size_t extent;
    if (rows->pitch < width || __builtin_mul_overflow(rows->pitch, height - 1, &extent) ||
        __builtin_add_overflow(extent, width, &extent)) {
        return INVALID_VALUE;
    }
    TRY(locate(rows, extent));
    return must_be_known && rows->space == PAGEABLE ? INVALID_VALUE : SUCCESS;
}

static bool host_waits_for_copy(Space to, Space from, Form form)
{
    if (to == PAGEABLE || (!on_device(to) && !on_device(from))) return true;
    if (form == ASYNC) return false;
    /* Neither of these need have arrived when even the plain form returns. */
    return !(to == DEVICE && (from == DEVICE || from == PAGEABLE));
}

/* The caller may reuse pageable memory as soon as the call returns. */
static Status stage(Task *task)
{
    task->staged = malloc(task->width * task->height);
    if (!task->staged) return OUT_OF_MEMORY;
    for (size_t row = 0; row < task->height; row++) {
        const char *source = (char *)task->from.start + row * task->from.pitch;
        memcpy(task->staged + row * task->width, source, task->width);
    }
    task->from = (Rows){.start = (Address)task->staged, .pitch = task->width};
    return SUCCESS;
}

static Status queue_transfer(Handle handle, Task task, bool host_waits)
{
    Stream *stream;
    TRY(find_stream(handle, &stream));
    Address source = task.from.start;
    if (task.kind == COPY && task.from.space == PAGEABLE && !host_waits) TRY(stage(&task));
    const char *kind = task.kind == COPY ? "copy" : "fill";
    trace(kind, stream->handle, 0, task.to.start, source, task.width * task.height);
    TRY(enqueue(stream, task));
    return host_waits ? synchronise_stream(handle) : SUCCESS;
}

Status copy_rows(Address to, size_t to_pitch, Address from, size_t from_pitch, size_t width,
                 size_t height, Direction direction, Handle stream, Form form)
{
    TRY(check_stream(stream));
    if (direction > INFERRED) return INVALID_VALUE;
    if (!width || !height) return SUCCESS;
    Task task = {.kind = COPY, .width = width, .height = height};
    task.to = (Rows){.start = to, .pitch = to_pitch};
    task.from = (Rows){.start = from, .pitch = from_pitch};
    bool both = direction == DEVICE_TO_DEVICE;
    TRY(locate_rows(&task.to, width, height, both || direction == HOST_TO_DEVICE));
    TRY(locate_rows(&task.from, width, height, both || direction == DEVICE_TO_HOST));

    bool host_waits = host_waits_for_copy(task.to.space, task.from.space, form);
    /* The plain form waits for the stream before it stages, though not for the copy itself. */
    if (form == SYNC && task.from.space == PAGEABLE && !host_waits) TRY(synchronise_stream(stream));
    return queue_transfer(stream, task, host_waits);
}

Status copy(Address to, Address from, size_t bytes, Direction direction, Handle stream, Form form)
{
    return copy_rows(to, bytes, from, bytes, bytes, 1, direction, stream, form);
}

/* Fills rows of `count` values of `unit` bytes each. */
Status fill_rows(Address to, size_t pitch, uint32_t value, size_t unit, size_t count,
                 size_t height, Handle stream, Form form)
{
    TRY(check_stream(stream));
    if (!count || !height) return SUCCESS;
    Task task = {.kind = FILL, .to = {.start = to, .pitch = pitch}, .height = height};
    if (to % unit || __builtin_mul_overflow(unit, count, &task.width)) return INVALID_VALUE;
    task.value = unit == 1 ? (value & 0xFF) * 0x01010101 : unit == 2 ? value * 0x00010001 : value;
    TRY(locate_rows(&task.to, task.width, height, true));
    return queue_transfer(stream, task, form == SYNC && task.to.space != DEVICE);
}

Status fill(Address to, uint32_t value, size_t unit, size_t count, Handle stream, Form form)
{
    return fill_rows(to, unit * count, value, unit, count, 1, stream, form);
}
