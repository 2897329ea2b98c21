/* What work does when it runs. */
#include "model.h"

#include <string.h>

#define POISON 0xA5

/* From CUstreamWaitValue_flags. */
enum { AT_LEAST, EQUAL, AND, NOR };

/* NULL if a pool has taken the memory back while the work was queued. */
static char *contents(Rows rows)
{
    if (rows.space == PAGEABLE) return (char *)rows.start;
    const Allocation *allocation = rows.allocation;
    return allocation->bytes ? allocation->bytes + (rows.start - allocation->start) : NULL;
}

bool is_held(const Task *task)
{
    if (task->kind == CALLBACK) return task->callback.function != NULL;
    const uint32_t *address = task->kind == GATE ? (uint32_t *)contents(task->from) : NULL;
    if (!address) return false;
    uint32_t word = __atomic_load_n(address, __ATOMIC_ACQUIRE);
    switch (task->comparison) {
    case AT_LEAST: return (int32_t)(word - task->value) < 0;
    case EQUAL: return word != task->value;
    case AND: return !(word & task->value);
    default: return !~(word | task->value);
    }
}

static void fill_row(char *row, size_t width, uint32_t pattern)
{
    size_t done = width < sizeof pattern ? width : sizeof pattern;
    memcpy(row, &pattern, done);
    for (; done < width; done *= 2) {
        memcpy(row + done, row, done < width - done ? done : width - done);
    }
}

static void transfer(const Task *task)
{
    char *to = contents(task->to);
    const char *from = task->kind == COPY ? contents(task->from) : NULL;
    for (size_t row = 0; to && row < task->height; row++) {
        char *destination = to + row * task->to.pitch;
        if (task->kind == FILL) {
            fill_row(destination, task->width, task->value);
        } else if (from) {
            memmove(destination, from + row * task->from.pitch, task->width);
        } else {
            memset(destination, POISON, task->width);
        }
    }
}

void perform(const Task *task)
{
    if (task->kind == COPY || task->kind == FILL) transfer(task);
    if (task->kind == FREE) discard(task->to.start);
    if (task->kind == FAULT) device_fault = ILLEGAL_ADDRESS;
}
