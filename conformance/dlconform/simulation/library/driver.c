/* The driver API. Each entry gives a function's name, what must have been set up before it is
 * called, its parameters and its body. `a ?: b` is b if a succeeds, and else a's failure. */
#include "model.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define DRIVER(name, requires, parameters, body) \
    ENTRY(name, #name, DRIVER_API, requires, LEGACY_STREAM, parameters, body)

/* Also defines the variant, named by its suffix, in which stream 0 is the per-thread stream. */
#define STREAMED(name, suffix, parameters, body) \
    DRIVER(name, INIT, parameters, body)         \
    ENTRY(name##suffix, #name, DRIVER_API, INIT, PER_THREAD_STREAM, parameters, body)

#define OR_CURRENT(context) ((context) ?: current_context)

/* One side of CUDA_MEMCPY2D. */
typedef struct {
    size_t x, y;
    enum { HOST_SIDE = 1, DEVICE_SIDE, ARRAY_SIDE, UNIFIED_SIDE } type;
    Address host, device;
    Handle array;
    size_t pitch;
} Side;

typedef struct {
    Side from, to;
    size_t width, height;
} Copy2D;

static Address first_byte(Side side)
{
    return (side.type == HOST_SIDE ? side.host : side.device) + side.y * side.pitch + side.x;
}

static Status copy_2d(const Copy2D *it, Handle stream, Form form)
{
    if (!it) return INVALID_VALUE;
    if (it->from.type == ARRAY_SIDE || it->to.type == ARRAY_SIDE) return lacks(this_call.name);
    Direction direction = (it->from.type == DEVICE_SIDE ? DEVICE_TO_HOST : 0) |
                          (it->to.type == DEVICE_SIDE ? HOST_TO_DEVICE : 0);
    return copy_rows(first_byte(it->to), it->to.pitch, first_byte(it->from), it->from.pitch,
                     it->width, it->height, direction, stream, form);
}

static Status give_known(const char **result, const char *text)
{
    TRY(GIVE(result, text));
    return text ? SUCCESS : INVALID_VALUE;
}

/* The library itself */

DRIVER(cuInit, NOTHING, (unsigned flags), flags ? INVALID_VALUE : initialise())
DRIVER(cuDriverGetVersion, NOTHING, (int *version), GIVE(version, CUDA_VERSION))
DRIVER(cuGetErrorName, NOTHING, (Status status, const char **name),
       give_known(name, error_name(status, DRIVER_API)))
DRIVER(cuGetErrorString, NOTHING, (Status status, const char **text),
       give_known(text, error_text(status)))
/* PyTorch asks for the driver's log messages. The simulation has none. */
DRIVER(cuLogsRegisterCallback, NOTHING, (void *callback, void *argument, Handle *handle),
       handle ? GIVE(handle, 1) : SUCCESS)
DRIVER(cuLogsUnregisterCallback, NOTHING, (Handle handle), SUCCESS)

/* These two take the loader's lock, so they must not hold the library's. */
EXPORT Status cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                                  int *outcome)
{
    return look_up(name, function, version, flags, outcome);
}

EXPORT Status cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    return cuGetProcAddress_v2(name, function, version, flags, NULL);
}

/* Devices */

DRIVER(cuDeviceGetCount, INIT, (int *count), GIVE(count, device_count()))
DRIVER(cuDeviceGet, INIT, (int *device, int index), check_device(index) ?: GIVE(device, index))
DRIVER(cuDeviceGetName, INIT, (char *name, int length, int device),
       check_device(device) ?: device_name(name, length))
DRIVER(cuDeviceGetPCIBusId, INIT, (char *id, int length, int device),
       check_device(device) ?: device_bus_id(id, length, device))
DRIVER(cuDeviceGetUuid, INIT, (char *uuid, int device),
       check_device(device) ?: device_uuid(uuid, device))
DRIVER(cuDeviceGetUuid_v2, INIT, (char *uuid, int device),
       check_device(device) ?: device_uuid(uuid, device))
DRIVER(cuDeviceGetAttribute, INIT, (int *value, int attribute, int device),
       check_device(device) ?: device_attribute(value, attribute))
DRIVER(cuDeviceTotalMem_v2, INIT, (size_t *bytes, int device),
       check_device(device) ?: GIVE(bytes, DEVICE_MEMORY_BYTES))
DRIVER(cuDeviceCanAccessPeer, INIT, (int *can, int device, int peer),
       check_device(device) ?: check_device(peer) ?: GIVE(can, 0))

/* Contexts */

DRIVER(cuDevicePrimaryCtxRetain, INIT, (Handle *context, int device),
       retain_context(context, device))
DRIVER(cuDevicePrimaryCtxRelease_v2, INIT, (int device), check_device(device))
DRIVER(cuDevicePrimaryCtxGetState, INIT, (int device, unsigned *flags, int *active),
       context_state(device, flags, active))
DRIVER(cuDevicePrimaryCtxSetFlags_v2, INIT, (int device, unsigned flags), check_device(device))
DRIVER(cuCtxGetCurrent, INIT, (Handle *context), GIVE(context, current_context))
DRIVER(cuCtxSetCurrent, INIT, (Handle context), set_context(context))
DRIVER(cuCtxPushCurrent_v2, INIT, (Handle context), push_context(context))
DRIVER(cuCtxPopCurrent_v2, CONTEXT, (Handle *context), pop_context(context))
DRIVER(cuCtxGetDevice, CONTEXT, (int *device), GIVE(device, current_device()))
DRIVER(cuCtxGetDevice_v2, INIT, (int *device, Handle context),
       check_context(OR_CURRENT(context)) ?: GIVE(device, device_of(OR_CURRENT(context))))
DRIVER(cuCtxGetStreamPriorityRange, CONTEXT, (int *least, int *greatest),
       priority_range(least, greatest))
DRIVER(cuCtxSynchronize, CONTEXT, (void), synchronise_device(current_device()))
DRIVER(cuCtxSynchronize_v2, INIT, (Handle context),
       check_context(OR_CURRENT(context)) ?: synchronise_device(device_of(OR_CURRENT(context))))

/* Memory */

DRIVER(cuMemAlloc_v2, CONTEXT, (Address *start, size_t size), allocate(start, size, DEVICE))
DRIVER(cuMemAllocManaged, CONTEXT, (Address *start, size_t size, unsigned flags),
       allocate(start, size, MANAGED))
DRIVER(cuMemAllocHost_v2, CONTEXT, (Address *start, size_t size), allocate(start, size, PINNED))
DRIVER(cuMemHostAlloc, CONTEXT, (Address *start, size_t size, unsigned flags),
       allocate(start, size, PINNED))
DRIVER(cuMemFree_v2, INIT, (Address start), free_device(start))
DRIVER(cuMemFreeHost, INIT, (Address start), free_pinned(start))
DRIVER(cuMemHostRegister_v2, CONTEXT, (Address start, size_t size, unsigned flags),
       register_host(start, size))
DRIVER(cuMemHostUnregister, INIT, (Address start), unregister_host(start))
DRIVER(cuMemGetInfo_v2, CONTEXT, (size_t *available, size_t *total), memory_info(available, total))
DRIVER(cuMemGetAddressRange_v2, CONTEXT, (Address *start, size_t *size, Address address),
       address_range(start, size, address))
DRIVER(cuMemHostGetDevicePointer_v2, CONTEXT, (Address *device, Address host, unsigned flags),
       mapped_address(device, host))
DRIVER(cuPointerGetAttribute, INIT, (void *value, int attribute, Address address),
       pointer_attribute(value, attribute, address))
DRIVER(cuPointerGetAttributes, INIT, (unsigned count, int *names, void **values, Address address),
       pointer_attributes(count, names, values, address))

/* Stream-ordered pools */

DRIVER(cuDeviceGetDefaultMemPool, INIT, (Handle *pool, int device),
       check_device(device) ?: GIVE(pool, default_pool(device)))
DRIVER(cuDeviceGetMemPool, INIT, (Handle *pool, int device),
       check_device(device) ?: GIVE(pool, default_pool(device)))
DRIVER(cuMemPoolCreate, INIT, (Handle *pool, void *properties), create_pool(pool, properties))
DRIVER(cuMemPoolDestroy, INIT, (Handle pool), check_pool(pool))
DRIVER(cuMemPoolGetAttribute, INIT, (Handle pool, int attribute, void *value),
       pool_attribute(pool, attribute, value))
DRIVER(cuMemPoolSetAttribute, INIT, (Handle pool), check_pool(pool))
DRIVER(cuMemPoolTrimTo, INIT, (Handle pool), check_pool(pool))
STREAMED(cuMemAllocAsync, _ptsz, (Address *start, size_t size, Handle stream),
         allocate_on_stream(start, size, 0, stream))
STREAMED(cuMemAllocFromPoolAsync, _ptsz, (Address *start, size_t size, Handle pool, Handle stream),
         check_pool(pool) ?: allocate_on_stream(start, size, pool, stream))
STREAMED(cuMemFreeAsync, _ptsz, (Address start, Handle stream), free_on_stream(start, stream))

/* Virtual memory. Addresses are never used twice, so giving them back does nothing. */

DRIVER(cuMemGetAllocationGranularity, INIT, (size_t *bytes), GIVE(bytes, GRANULARITY))
DRIVER(cuMemAddressReserve, INIT, (Address *start, size_t size, size_t alignment),
       reserve(start, size, alignment > GRANULARITY ? alignment : GRANULARITY))
DRIVER(cuMemAddressFree, INIT, (void), SUCCESS)
DRIVER(cuMemCreate, INIT, (Handle *physical, size_t size, void *properties),
       create_physical(physical, size, properties))
DRIVER(cuMemRetainAllocationHandle, INIT, (Handle *physical, Address address),
       physical_at(physical, address))
DRIVER(cuMemRelease, INIT, (void), SUCCESS)
DRIVER(cuMemMap, INIT, (Address start, size_t size, size_t offset, Handle physical),
       map_physical(start, size, offset, physical))
DRIVER(cuMemUnmap, INIT, (Address start, size_t size), unmap_physical(start, size))
DRIVER(cuMemSetAccess, INIT, (Address start), allocation_at(start) ? SUCCESS : INVALID_VALUE)

/* Copies and fills, each in its plain and its Async form */

#define COPIES(plain, async, direction)                                              \
    STREAMED(plain, _ptds, (Address to, Address from, size_t bytes),                 \
             copy(to, from, bytes, direction, 0, SYNC))                              \
    STREAMED(async, _ptsz, (Address to, Address from, size_t bytes, Handle stream),  \
             copy(to, from, bytes, direction, stream, ASYNC))

COPIES(cuMemcpy, cuMemcpyAsync, INFERRED)
COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, HOST_TO_DEVICE)
COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, DEVICE_TO_HOST)
COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, DEVICE_TO_DEVICE)
STREAMED(cuMemcpyPeerAsync, _ptsz,
         (Address to, Handle there, Address from, Handle here, size_t bytes, Handle stream),
         copy(to, from, bytes, DEVICE_TO_DEVICE, stream, ASYNC))
STREAMED(cuMemcpy2D_v2, _ptds, (const Copy2D *it), copy_2d(it, 0, SYNC))
STREAMED(cuMemcpy2DUnaligned_v2, _ptds, (const Copy2D *it), copy_2d(it, 0, SYNC))
STREAMED(cuMemcpy2DAsync_v2, _ptsz, (const Copy2D *it, Handle stream), copy_2d(it, stream, ASYNC))

#define FILLS(plain, async, Value)                                                   \
    STREAMED(plain, _ptds, (Address to, Value value, size_t count),                  \
             fill(to, value, sizeof value, count, 0, SYNC))                          \
    STREAMED(async, _ptsz, (Address to, Value value, size_t count, Handle stream),   \
             fill(to, value, sizeof value, count, stream, ASYNC))

FILLS(cuMemsetD8_v2, cuMemsetD8Async, uint8_t)
FILLS(cuMemsetD16_v2, cuMemsetD16Async, uint16_t)
FILLS(cuMemsetD32_v2, cuMemsetD32Async, uint32_t)

/* Streams */

DRIVER(cuStreamCreate, CONTEXT, (Handle *stream, unsigned flags), create_stream(stream, flags, 0))
DRIVER(cuStreamCreateWithPriority, CONTEXT, (Handle *stream, unsigned flags, int priority),
       create_stream(stream, flags, priority))
DRIVER(cuStreamDestroy_v2, INIT, (Handle stream), destroy_stream(stream))
STREAMED(cuStreamGetFlags, _ptsz, (Handle stream, unsigned *flags), stream_flags(stream, flags))
STREAMED(cuStreamGetPriority, _ptsz, (Handle stream, int *priority),
         stream_priority(stream, priority))
STREAMED(cuStreamGetId, _ptsz, (Handle stream, uint64_t *id), stream_id(stream, id))
STREAMED(cuStreamGetDevice, _ptsz, (Handle stream, int *device), stream_device(stream, device))
STREAMED(cuStreamGetCtx, _ptsz, (Handle stream, Handle *context), stream_context(stream, context))
STREAMED(cuStreamGetCtx_v2, _ptsz, (Handle stream, Handle *context, Handle *green),
         (green ? GIVE(green, 0) : SUCCESS) ?: stream_context(stream, context))
STREAMED(cuLaunchHostFunc, _ptsz, (Handle stream, void (*function)(void *), void *argument),
         launch_callback(stream, (Callback){function, argument}))
STREAMED(cuStreamQuery, _ptsz, (Handle stream), query_stream(stream))
STREAMED(cuStreamSynchronize, _ptsz, (Handle stream), synchronise_stream(stream))
STREAMED(cuStreamWaitEvent, _ptsz, (Handle stream, Handle event, unsigned flags),
         wait_for_event(stream, event, flags))
STREAMED(cuStreamWaitValue32_v2, _ptsz,
         (Handle stream, Address word, uint32_t value, unsigned flags),
         wait_for_value(stream, word, value, flags))

/* Capture */

STREAMED(cuStreamBeginCapture_v2, _ptsz, (Handle stream, int mode), begin_capture(stream, mode))
STREAMED(cuStreamEndCapture, _ptsz, (Handle stream, Handle *graph), end_capture(stream, graph))
STREAMED(cuStreamIsCapturing, _ptsz, (Handle stream, int *status),
         capture_status(stream, status, NULL))
DRIVER(cuThreadExchangeStreamCaptureMode, NOTHING, (int *mode), exchange_capture_mode(mode))
DRIVER(cuGraphDestroy, INIT, (Handle graph), graph ? SUCCESS : INVALID_VALUE)

/* Events */

DRIVER(cuEventCreate, CONTEXT, (Handle *event, unsigned flags), create_event(event))
DRIVER(cuEventDestroy_v2, INIT, (Handle event), destroy_event(event))
STREAMED(cuEventRecord, _ptsz, (Handle event, Handle stream), record_event(event, stream))
STREAMED(cuEventRecordWithFlags, _ptsz, (Handle event, Handle stream, unsigned flags),
         record_event(event, stream))
DRIVER(cuEventQuery, INIT, (Handle event), query_event(event))
DRIVER(cuEventSynchronize, INIT, (Handle event), synchronise_event(event))
