/* Allocations.
 *
 * Addresses come from one reserved range and are never used twice, so a freed one stays invalid.
 * The range is unreadable except where it holds pinned or managed memory. The contents of device
 * memory lie elsewhere, so a host that follows a device pointer faults, as it would with a GPU.
 */
#include "model.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Asking for the same place every time makes traces repeatable. */
#define PREFERRED_START ((void *)0x200000000000)
#define PREFERRED_SIZE ((size_t)1 << 44)

static struct {
    Address start, next, end;
} range;
static void *allocations; /* a search tree */
static size_t device_bytes;

static size_t page_size(void) { return sysconf(_SC_PAGESIZE); }

static size_t whole_pages(size_t size) { return (size + page_size() - 1) & -page_size(); }

static void *map(void *where, size_t size, int protection, int flags)
{
    flags |= MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *mapped = mmap(where, size, protection, flags, -1, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}

static void reserve_range(void)
{
    for (size_t size = PREFERRED_SIZE; size >= page_size() && !range.start; size /= 2) {
        range.start = range.next = (Address)map(PREFERRED_START, size, PROT_NONE, 0);
        range.end = range.start ? range.start + size : 0;
    }
}

/* Allocations that overlap compare equal, so the tree finds the one around an address. */
static int compare(const void *left, const void *right)
{
    const Allocation *a = left, *b = right;
    if (a->start < b->start) return b->start - a->start < a->size ? 0 : -1;
    return a->start - b->start < b->size ? 0 : 1;
}

static Allocation *overlapping(Address start, size_t size)
{
    Allocation **found = tfind(&(Allocation){.start = start, .size = size}, &allocations, compare);
    return found ? *found : NULL;
}

const Allocation *allocation_at(Address address) { return overlapping(address, 1); }

static bool is_pageable(Address start, size_t size)
{
    Address end = start + size, page = start & -page_size();
    if (end < start || (start < range.end && end > range.start)) return false;
    return msync((void *)page, end - page, MS_ASYNC) == 0; /* fails on what is not mapped */
}

/* Says what kind of memory some bytes are. They must lie within one allocation, or outside all. */
Status locate(Address start, size_t size, Space *space)
{
    const Allocation *around = allocation_at(start);
    *space = around ? around->space : PAGEABLE;
    bool valid = around ? size <= around->start + around->size - start : is_pageable(start, size);
    return valid ? SUCCESS : INVALID_VALUE;
}

static Status remember(Address start, size_t size, Space space, char *bytes)
{
    static uint64_t count;
    Allocation *allocation = resize(NULL, sizeof *allocation);
    *allocation = (Allocation){start, size, space, bytes, ++count};
    if (on_device(space)) device_bytes += size;
    return tsearch(allocation, &allocations, compare) ? SUCCESS : OUT_OF_MEMORY;
}

Status allocate(Address *start, size_t size, Space space)
{
    if (!start) return INVALID_VALUE;
    *start = 0;
    /* Of the requests for no bytes, only the driver's for device memory is an error. */
    if (!size) return this_call.api == DRIVER_API && on_device(space) ? INVALID_VALUE : SUCCESS;
    if (size > DEVICE_MEMORY_BYTES - (on_device(space) ? device_bytes : 0)) return OUT_OF_MEMORY;

    reserve_range();
    size_t with_guard = whole_pages(size) + page_size();
    if (with_guard > range.end - range.next) return OUT_OF_MEMORY;
    void *in_place = space == DEVICE ? NULL : (void *)range.next;
    char *bytes = map(in_place, size, PROT_READ | PROT_WRITE, in_place ? MAP_FIXED : 0);
    if (!bytes) return OUT_OF_MEMORY;
    *start = range.next;
    range.next += with_guard;
    return remember(*start, size, space, bytes);
}

/* Ends an allocation at once. Work that still refers to it will read poison. */
void discard(Address start)
{
    Allocation *allocation = overlapping(start, 1);
    if (!allocation) return;
    if (allocation->space == DEVICE) {
        munmap(allocation->bytes, allocation->size);
    } else if (allocation->space != REGISTERED) {
        map(allocation->bytes, allocation->size, PROT_NONE, MAP_FIXED);
    }
    if (on_device(allocation->space)) device_bytes -= allocation->size;
    tdelete(allocation, &allocations, compare);
    free(allocation);
}

static Space space_starting_at(Address start)
{
    const Allocation *allocation = allocation_at(start);
    return allocation && allocation->start == start ? allocation->space : PAGEABLE;
}

/* A real free waits for the device too, and frameworks rely on that. */
static Status discard_when_idle(Address start)
{
    synchronise_device();
    discard(start);
    return SUCCESS;
}

Status free_device(Address start)
{
    if (!start) return SUCCESS;
    return on_device(space_starting_at(start)) ? discard_when_idle(start) : INVALID_VALUE;
}

Status free_pinned(Address start)
{
    if (!start) return SUCCESS;
    return space_starting_at(start) == PINNED ? discard_when_idle(start) : INVALID_VALUE;
}

Status free_on_stream(Address start, Handle handle)
{
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (!start) return SUCCESS;
    if (space_starting_at(start) != DEVICE) return INVALID_VALUE;
    submit(stream, (Task){.kind = FREE, .to.start = start}, 0);
    return SUCCESS;
}

Status register_host(Address start, size_t size)
{
    if (!size || !is_pageable(start, size)) return INVALID_VALUE;
    if (overlapping(start, size)) return ALREADY_REGISTERED;
    return remember(start, size, REGISTERED, (char *)start);
}

Status unregister_host(Address start)
{
    return space_starting_at(start) == REGISTERED ? discard_when_idle(start) : NOT_REGISTERED;
}

Status memory_info(size_t *available, size_t *total)
{
    if (available) *available = DEVICE_MEMORY_BYTES - device_bytes;
    if (total) *total = DEVICE_MEMORY_BYTES;
    return SUCCESS;
}
