/* Stream-ordered allocation.
 *
 * A pool may give a block to someone else as soon as its free has run. So from then on the block
 * reads as poison, whatever other streams still have queued.
 */
#include "model.h"

/* A pool keeps nothing, so its handle need only tell its device. */
enum { FIRST_POOL = 0xB0000 };

/* The start of CUmemPoolProps and cudaMemPoolProps. */
typedef struct {
    int allocation_type, handle_types;
    enum { ON_DEVICE = 1 } location;
    int device;
} Properties;

static Handle next_pool = FIRST_POOL + MOST_DEVICES;

Handle default_pool(int device) { return FIRST_POOL + device; }

Status check_pool(Handle pool)
{
    return pool >= FIRST_POOL && pool < next_pool ? SUCCESS : INVALID_VALUE;
}

Status create_pool(Handle *pool, const void *given)
{
    const Properties *properties = given;
    if (!properties) return INVALID_VALUE;
    if (properties->location != ON_DEVICE || properties->handle_types) return lacks(this_call.name);
    TRY(check_device(properties->device) ?: GIVE(pool, next_pool + properties->device));
    next_pool += MOST_DEVICES;
    return SUCCESS;
}

Status pool_attribute(Handle pool, int attribute, void *value)
{
    enum { RELEASE_THRESHOLD = 4 }; /* The three before it allow reuse, and later ones count bytes. */
    TRY(check_pool(pool));
    if (attribute > RELEASE_THRESHOLD) return lacks(this_call.name);
    return attribute == RELEASE_THRESHOLD ? GIVE((uint64_t *)value, 0) : GIVE((int *)value, 1);
}

/* The pool 0 is the default one of the stream's device. */
Status allocate_on_stream(Address *start, size_t size, Handle pool, Handle stream)
{
    int device;
    TRY(stream_device(stream, &device));
    pool = pool ?: default_pool(device);
    TRY(check_pool(pool) ?: GIVE(start, 0));
    if (!size) return SUCCESS;
    if (size > DEVICE_MEMORY_BYTES) return OUT_OF_MEMORY;
    TRY(reserve(start, size, 0) ?: allocate_at(*start, size, DEVICE, pool % MOST_DEVICES));
    allocation_at(*start)->pool = pool;
    return SUCCESS;
}

Status free_on_stream(Address start, Handle handle)
{
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (!start) return SUCCESS;
    const Allocation *block = allocation_at(start);
    if (!block || block->start != start || block->space != DEVICE) return INVALID_VALUE;
    return enqueue(stream, (Task){.kind = FREE, .to.start = start});
}
