/* Allocations.
 *
 * Addresses come from one reserved range and are never used twice, so a freed one stays invalid.
 * The range is unreadable except where it holds pinned or managed memory. The contents of device
 * memory lie elsewhere, so a host that follows a device pointer faults, as it would with a GPU.
 *
 * A free may synchronise, says the driver's reference, so here it never does. Work that is queued
 * already still finds the contents, unless they came from a pool, whose free is documented not to
 * wait.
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
static size_t device_bytes[MOST_DEVICES];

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

Allocation *allocation_at(Address address) { return overlapping(address, 1); }

static bool is_pageable(Address start, size_t size)
{
    Address end = start + size, page = start & -page_size();
    if (end < start || (start < range.end && end > range.start)) return false;
    return msync((void *)page, end - page, MS_ASYNC) == 0; /* fails on what is not mapped */
}

/* Says what kind of memory some bytes are. They must lie within one allocation, or outside all. */
Status locate(Rows *rows, size_t size)
{
    const Allocation *around = rows->allocation = allocation_at(rows->start);
    rows->space = around ? around->space : PAGEABLE;
    if (!around) return is_pageable(rows->start, size) ? SUCCESS : INVALID_VALUE;
    return size <= around->start + around->size - rows->start ? SUCCESS : INVALID_VALUE;
}

static Status remember(Address start, size_t size, Space space, char *bytes, int device)
{
    static uint64_t count;
    Allocation *allocation = resize(NULL, sizeof *allocation);
    *allocation = (Allocation){start, size, space, bytes, ++count, device, .users = 1};
    if (on_device(space)) device_bytes[device] += size;
    return tsearch(allocation, &allocations, compare) ? SUCCESS : OUT_OF_MEMORY;
}

/* Sets addresses aside, with a page after them that nothing will use. */
Status reserve(Address *start, size_t size, size_t alignment)
{
    reserve_range();
    Address first = alignment ? (range.next + alignment - 1) & -alignment : range.next;
    if (first > range.end || size > range.end - first) return OUT_OF_MEMORY;
    TRY(GIVE(start, first));
    range.next = first + whole_pages(size) + page_size();
    return SUCCESS;
}

Status allocate_at(Address start, size_t size, Space space, int device)
{
    if (start < range.start || start >= range.next || overlapping(start, size)) return INVALID_VALUE;
    void *in_place = space == DEVICE ? NULL : (void *)start;
    char *bytes = map(in_place, size, PROT_READ | PROT_WRITE, in_place ? MAP_FIXED : 0);
    return bytes ? remember(start, size, space, bytes, device) : OUT_OF_MEMORY;
}

Status allocate(Address *start, size_t size, Space space)
{
    int device = current_device();
    TRY(GIVE(start, 0));
    /* Of the requests for no bytes, only the driver's for device memory is an error. */
    if (!size) return this_call.api == DRIVER_API && on_device(space) ? INVALID_VALUE : SUCCESS;
    size_t taken = on_device(space) ? device_bytes[device] : 0;
    if (size > DEVICE_MEMORY_BYTES - taken) return OUT_OF_MEMORY;
    return reserve(start, size, 0) ?: allocate_at(*start, size, space, device);
}

static void drop_contents(Allocation *allocation)
{
    if (!allocation->bytes) return;
    if (allocation->space == DEVICE) {
        munmap(allocation->bytes, allocation->size);
    } else if (allocation->space != REGISTERED) {
        map(allocation->bytes, allocation->size, PROT_NONE, MAP_FIXED);
    }
    allocation->bytes = NULL;
}

void hold(Allocation *allocation)
{
    if (allocation) allocation->users++;
}

void let_go(Allocation *allocation)
{
    if (!allocation || --allocation->users) return;
    drop_contents(allocation);
    free(allocation);
}

/* Ends an allocation. If it came from a pool, work that still refers to it will read poison. */
void discard(Address start)
{
    Allocation *allocation = overlapping(start, 1);
    if (!allocation) return;
    if (allocation->pool) drop_contents(allocation);
    if (on_device(allocation->space)) device_bytes[allocation->device] -= allocation->size;
    tdelete(allocation, &allocations, compare);
    let_go(allocation);
}

static Space space_starting_at(Address start)
{
    const Allocation *allocation = allocation_at(start);
    return allocation && allocation->start == start ? allocation->space : PAGEABLE;
}

Status free_device(Address start)
{
    if (start && !on_device(space_starting_at(start))) return INVALID_VALUE;
    discard(start);
    return SUCCESS;
}

Status free_pinned(Address start)
{
    if (start && space_starting_at(start) != PINNED) return INVALID_VALUE;
    discard(start);
    return SUCCESS;
}

Status register_host(Address start, size_t size)
{
    if (!size || !is_pageable(start, size)) return INVALID_VALUE;
    if (overlapping(start, size)) return ALREADY_REGISTERED;
    return remember(start, size, REGISTERED, (char *)start, current_device());
}

/* The memory is the caller's, and may be gone the moment that this returns. So this does wait. */
Status unregister_host(Address start)
{
    if (space_starting_at(start) != REGISTERED) return NOT_REGISTERED;
    for (int device = 0; device < MOST_DEVICES; device++) finish_device(device);
    discard(start);
    return SUCCESS;
}

Status memory_info(size_t *available, size_t *total)
{
    if (available) *available = DEVICE_MEMORY_BYTES - device_bytes[current_device()];
    if (total) *total = DEVICE_MEMORY_BYTES;
    return SUCCESS;
}
