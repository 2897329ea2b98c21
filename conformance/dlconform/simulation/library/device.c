/* The devices, and their primary contexts.
 *
 * The driver API insists on cuInit and a current context, as the real one does. So code that
 * forgets either fails here and not first on a GPU.
 */
#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char NAME[] = "dlconform simulated GPU";
static const char UUID[] = "dlconform-cuda-0";

enum { FIRST_CONTEXT = 0xC0000, CONTEXT_STEP = 0x100 };

/* The attributes that are not 0. CUdevice_attribute and cudaDeviceAttr have the same numbers. */
enum {
    THREADS_PER_BLOCK = 1, BLOCK_X, BLOCK_Y, BLOCK_Z, GRID_X, GRID_Y, GRID_Z, SHARED_PER_BLOCK,
    CONSTANT_MEMORY, WARP_SIZE, MAX_PITCH, REGISTERS_PER_BLOCK,
    PROCESSORS = 16, MAPS_HOST_MEMORY = 19, THREADS_PER_PROCESSOR = 39, UNIFIED_ADDRESSING = 41,
    MAJOR = 75, MINOR, STREAM_PRIORITIES = 78, MANAGED_MEMORY = 83, CONCURRENT_MANAGED_ACCESS = 89,
    HOST_POINTER_FOR_REGISTERED = 91, HOST_REGISTER = 99, VIRTUAL_MEMORY = 102,
    MEMORY_POOLS = 115,
};

static const int ATTRIBUTES[] = {
    [THREADS_PER_BLOCK] = 1024, [BLOCK_X] = 1024, [BLOCK_Y] = 1024, [BLOCK_Z] = 64,
    [GRID_X] = INT32_MAX, [GRID_Y] = 65535, [GRID_Z] = 65535,
    [SHARED_PER_BLOCK] = 48 << 10, [CONSTANT_MEMORY] = 64 << 10, [WARP_SIZE] = 32,
    [MAX_PITCH] = INT32_MAX, [REGISTERS_PER_BLOCK] = 64 << 10,
    [PROCESSORS] = 1, [THREADS_PER_PROCESSOR] = 2048, [MAJOR] = 8, [MINOR] = 0,
    [MAPS_HOST_MEMORY] = 1, [UNIFIED_ADDRESSING] = 1, [STREAM_PRIORITIES] = 1,
    [MANAGED_MEMORY] = 1, [CONCURRENT_MANAGED_ACCESS] = 1,
    [HOST_POINTER_FOR_REGISTERED] = 1, [HOST_REGISTER] = 1,
    [VIRTUAL_MEMORY] = 1, [MEMORY_POOLS] = 1,
};

/* CUDA 13's cudaDeviceProp. CUDA 12's differs, and is asked for by another function. */
typedef struct {
    char name[256], uuid[16], unused_luid[16];
    size_t memory, shared_per_block;
    int registers_per_block, warp_size;
    size_t max_pitch;
    int threads_per_block, block[3], grid[3];
    size_t constant_memory;
    int major, minor;
    size_t unused_alignments[2];
    int processors, integrated, maps_host_memory;
    char unused_textures[192];
    int unified_addressing, unused_caches[3], threads_per_processor, stream_priorities;
    char unused_capacities[24];
    int managed_memory, unused_topology[4], concurrent_managed_access;
    char unused_rest[348];
} Properties;

_Static_assert(sizeof(Properties) == 1008, "the size of cudaDeviceProp in CUDA 13");

static bool initialised, context_active[MOST_DEVICES];
_Thread_local Handle current_context;
static _Thread_local Handle pushed_over[64];
static _Thread_local size_t push_depth;

/* CUDA_VISIBLE_DEVICES says only how many there are: none if it is empty, two if it has a comma. */
int device_count(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return !visible || strchr(visible, ',') ? MOST_DEVICES : *visible != 0;
}

Status initialise(void)
{
    initialised = device_count() > 0;
    return initialised ? SUCCESS : NO_DEVICE;
}

/* The runtime sees to a call's requirement by itself. The driver only checks it. */
Status meet(Requirement requirement, Api api)
{
    if (requirement == NOTHING) return SUCCESS;
    if (api == RUNTIME_API) {
        TRY(initialised ? SUCCESS : initialise());
        return requirement == CONTEXT ? retain_context(&current_context, current_device()) : SUCCESS;
    }
    if (!initialised) return NOT_INITIALIZED;
    return requirement == CONTEXT ? check_context(current_context) : SUCCESS;
}

Status check_device(int device)
{
    return device >= 0 && device < device_count() ? SUCCESS : INVALID_DEVICE;
}

Handle context_of(int device) { return FIRST_CONTEXT + CONTEXT_STEP * device; }

int device_of(Handle context) { return context == context_of(1); }

Status check_context(Handle context)
{
    int device = device_of(context);
    return context == context_of(device) && context_active[device] ? SUCCESS : INVALID_CONTEXT;
}

Status retain_context(Handle *context, int device)
{
    TRY(check_device(device));
    context_active[device] = true;
    return GIVE(context, context_of(device));
}

Status context_state(int device, unsigned *flags, int *active)
{
    TRY(check_device(device) ?: GIVE(flags, 0));
    return GIVE(active, context_active[device]);
}

Status set_context(Handle context)
{
    if (context) TRY(check_context(context));
    current_context = context;
    return SUCCESS;
}

Status push_context(Handle context)
{
    TRY(check_context(context));
    if (push_depth == LENGTH(pushed_over)) return lacks(this_call.name);
    pushed_over[push_depth++] = current_context;
    return set_context(context);
}

Status pop_context(Handle *context)
{
    if (context) *context = current_context;
    return set_context(push_depth ? pushed_over[--push_depth] : 0);
}

static Status give_text(char *buffer, int length, const char *text)
{
    if (!buffer || length <= 0) return INVALID_VALUE;
    snprintf(buffer, length, "%s", text);
    return SUCCESS;
}

Status device_name(char *name, int length) { return give_text(name, length, NAME); }

Status device_bus_id(char *id, int length, int device)
{
    return give_text(id, length, device ? "0000:01:00.0" : "0000:00:00.0");
}

Status device_uuid(char *uuid, int device)
{
    if (!uuid) return INVALID_VALUE;
    memcpy(uuid, UUID, sizeof UUID - 1);
    uuid[sizeof UUID - 2] += device;
    return SUCCESS;
}

Status device_attribute(int *value, int attribute)
{
    if (attribute <= 0) return INVALID_VALUE;
    return GIVE(value, (size_t)attribute < LENGTH(ATTRIBUTES) ? ATTRIBUTES[attribute] : 0);
}

Status device_properties(void *result, int device)
{
    Properties properties = {
        .memory = DEVICE_MEMORY_BYTES,
        .shared_per_block = ATTRIBUTES[SHARED_PER_BLOCK],
        .registers_per_block = ATTRIBUTES[REGISTERS_PER_BLOCK],
        .warp_size = ATTRIBUTES[WARP_SIZE],
        .max_pitch = ATTRIBUTES[MAX_PITCH],
        .threads_per_block = ATTRIBUTES[THREADS_PER_BLOCK],
        .block = {ATTRIBUTES[BLOCK_X], ATTRIBUTES[BLOCK_Y], ATTRIBUTES[BLOCK_Z]},
        .grid = {ATTRIBUTES[GRID_X], ATTRIBUTES[GRID_Y], ATTRIBUTES[GRID_Z]},
        .constant_memory = ATTRIBUTES[CONSTANT_MEMORY],
        .major = ATTRIBUTES[MAJOR],
        .minor = ATTRIBUTES[MINOR],
        .processors = ATTRIBUTES[PROCESSORS],
        .maps_host_memory = ATTRIBUTES[MAPS_HOST_MEMORY],
        .unified_addressing = ATTRIBUTES[UNIFIED_ADDRESSING],
        .threads_per_processor = ATTRIBUTES[THREADS_PER_PROCESSOR],
        .stream_priorities = ATTRIBUTES[STREAM_PRIORITIES],
        .managed_memory = ATTRIBUTES[MANAGED_MEMORY],
        .concurrent_managed_access = ATTRIBUTES[CONCURRENT_MANAGED_ACCESS],
    };
    device_name(properties.name, sizeof properties.name);
    device_uuid(properties.uuid, device);
    return GIVE((Properties *)result, properties);
}

Status priority_range(int *least, int *greatest)
{
    if (least) *least = 0;
    if (greatest) *greatest = -5;
    return SUCCESS;
}
