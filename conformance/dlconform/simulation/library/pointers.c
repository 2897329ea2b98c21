/* What may be asked about an address. */
#include "model.h"

/* From CUpointer_attribute. */
enum {
    OWNING_CONTEXT = 1, MEMORY_TYPE, DEVICE_POINTER, HOST_POINTER,
    BUFFER_ID = 7, IS_MANAGED, DEVICE_ORDINAL,
    RANGE_START = 11, RANGE_SIZE, IS_MAPPED,
    MEMORY_POOL = 17,
};

/* From cudaMemoryType. CUmemorytype agrees, but reports managed memory as device memory. */
enum { UNREGISTERED_TYPE, HOST_TYPE, DEVICE_TYPE, MANAGED_TYPE };

enum { NO_ORDINAL = -2 };

/* The start of cudaPointerAttributes. */
typedef struct {
    int type, device;
    Address device_pointer, host_pointer;
} RuntimeAttributes;

Status address_range(Address *start, size_t *size, Address address)
{
    const Allocation *allocation = allocation_at(address);
    if (!allocation) return NOT_FOUND;
    if (start) *start = allocation->start;
    if (size) *size = allocation->size;
    return SUCCESS;
}

Status mapped_address(Address *device, Address host)
{
    const Allocation *allocation = allocation_at(host);
    return allocation && allocation->space != DEVICE ? GIVE(device, host) : INVALID_VALUE;
}

/* Gives the documented defaults for an address that CUDA does not know. */
static Status describe(void *value, int attribute, Address address)
{
    const Allocation *found = allocation_at(address);
    const Allocation it = found ? *found : (Allocation){.space = PAGEABLE};
    uint64_t *wide = value;
    int *narrow = value;
    switch (attribute) {
    case OWNING_CONTEXT: return GIVE(wide, found && !it.pool ? context_of(it.device) : 0);
    case MEMORY_TYPE:
        return GIVE(narrow, on_device(it.space) ? DEVICE_TYPE : found ? HOST_TYPE : 0);
    case DEVICE_POINTER: return GIVE(wide, found ? address : 0);
    case HOST_POINTER: return GIVE(wide, it.space == DEVICE ? 0 : address);
    case BUFFER_ID: return GIVE(wide, it.id);
    case IS_MANAGED: return GIVE(narrow, it.space == MANAGED);
    case DEVICE_ORDINAL: return GIVE(narrow, found ? it.device : NO_ORDINAL);
    case RANGE_START: return GIVE(wide, it.start);
    case RANGE_SIZE: return GIVE(wide, it.size);
    case IS_MAPPED: return GIVE(narrow, found != NULL);
    case MEMORY_POOL: return GIVE(wide, it.pool);
    default: return INVALID_VALUE;
    }
}

Status pointer_attribute(void *value, int attribute, Address address)
{
    const Allocation *allocation = allocation_at(address);
    if (!allocation) return INVALID_VALUE;
    if (attribute == HOST_POINTER && allocation->space == DEVICE) return INVALID_VALUE;
    return describe(value, attribute, address);
}

Status pointer_attributes(unsigned count, const int *attributes, void **values, Address address)
{
    if (!attributes || !values) return INVALID_VALUE;
    for (unsigned i = 0; i < count; i++) TRY(describe(values[i], attributes[i], address));
    return SUCCESS;
}

Status runtime_pointer_attributes(void *result, Address address)
{
    RuntimeAttributes attributes;
    int managed;
    describe(&managed, IS_MANAGED, address);
    describe(&attributes.type, MEMORY_TYPE, address);
    describe(&attributes.device, DEVICE_ORDINAL, address);
    describe(&attributes.device_pointer, DEVICE_POINTER, address);
    describe(&attributes.host_pointer, HOST_POINTER, address);
    if (managed) attributes.type = MANAGED_TYPE;
    return GIVE((RuntimeAttributes *)result, attributes);
}
