/* Virtual memory management, as far as an allocator needs that maps each block once and whole.
 *
 * Contents belong to the mapping, so a handle need only tell its size and its device.
 */
#include "model.h"

/* The start of CUmemAllocationProp. */
typedef struct {
    int allocation_type, handle_types;
    enum { ON_DEVICE = 1 } location;
    int device;
} Properties;

Status create_physical(Handle *physical, size_t size, const void *given)
{
    const Properties *properties = given;
    if (!properties || !size || size % GRANULARITY) return INVALID_VALUE;
    if (properties->location != ON_DEVICE) return lacks(this_call.name);
    if (size > DEVICE_MEMORY_BYTES) return OUT_OF_MEMORY;
    return check_device(properties->device) ?: GIVE(physical, size + properties->device);
}

Status map_physical(Address start, size_t size, size_t offset, Handle physical)
{
    int device = physical % GRANULARITY;
    if (offset || size != physical - device) return lacks(this_call.name);
    return check_device(device) ?: allocate_at(start, size, DEVICE, device);
}

Status physical_at(Handle *physical, Address address)
{
    const Allocation *mapping = allocation_at(address);
    if (!mapping || mapping->size % GRANULARITY) return INVALID_VALUE;
    return GIVE(physical, mapping->size + mapping->device);
}

Status unmap_physical(Address start, size_t size)
{
    const Allocation *mapping = allocation_at(start);
    return mapping && mapping->size == size ? free_device(start) : INVALID_VALUE;
}
