/* The runtime API, laid out like driver.c. Being preloaded, these definitions win over those of
 * any real runtime that is loaded too. */
#include "model.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define RUNTIME(name, requires, parameters, body) \
    ENTRY(name, #name, RUNTIME_API, requires, LEGACY_STREAM, parameters, body)

#define STREAMED(name, suffix, parameters, body) \
    RUNTIME(name, CONTEXT, parameters, body)     \
    ENTRY(name##suffix, #name, RUNTIME_API, CONTEXT, PER_THREAD_STREAM, parameters, body)

/* The library itself */

RUNTIME(cudaDriverGetVersion, NOTHING, (int *version), GIVE(version, CUDA_VERSION))
RUNTIME(cudaRuntimeGetVersion, NOTHING, (int *version), GIVE(version, CUDA_VERSION))

EXPORT const char *cudaGetErrorName(Status status)
{
    return error_name(status, RUNTIME_API) ?: "unrecognized error code";
}

EXPORT const char *cudaGetErrorString(Status status)
{
    return error_text(status) ?: "unrecognized error code";
}

EXPORT Status cudaPeekAtLastError(void) { return last_runtime_error; }

EXPORT Status cudaGetLastError(void)
{
    Status error = last_runtime_error;
    last_runtime_error = SUCCESS;
    return error;
}

EXPORT Status cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                               uint64_t flags, int *outcome)
{
    return look_up(name, function, version, flags, outcome);
}

/* Devices */

RUNTIME(cudaGetDeviceCount, INIT, (int *count), GIVE(count, device_count()))
RUNTIME(cudaGetDevice, INIT, (int *device), GIVE(device, current_device()))
RUNTIME(cudaSetDevice, INIT, (int device), retain_context(&current_context, device))
RUNTIME(cudaGetDeviceProperties, INIT, (void *properties, int device),
        check_device(device) ?: device_properties(properties, device))
RUNTIME(cudaDeviceGetAttribute, INIT, (int *value, int attribute, int device),
        check_device(device) ?: device_attribute(value, attribute))
RUNTIME(cudaDeviceGetPCIBusId, INIT, (char *id, int length, int device),
        check_device(device) ?: device_bus_id(id, length, device))
RUNTIME(cudaDeviceCanAccessPeer, INIT, (int *can, int device, int peer),
        check_device(device) ?: check_device(peer) ?: GIVE(can, 0))
RUNTIME(cudaDeviceGetStreamPriorityRange, CONTEXT, (int *least, int *greatest),
        priority_range(least, greatest))
RUNTIME(cudaDeviceSynchronize, CONTEXT, (void), synchronise_device(current_device()))

/* Memory */

RUNTIME(cudaMalloc, CONTEXT, (Address *start, size_t size), allocate(start, size, DEVICE))
RUNTIME(cudaMallocManaged, CONTEXT, (Address *start, size_t size, unsigned flags),
        allocate(start, size, MANAGED))
RUNTIME(cudaMallocHost, CONTEXT, (Address *start, size_t size), allocate(start, size, PINNED))
RUNTIME(cudaHostAlloc, CONTEXT, (Address *start, size_t size, unsigned flags),
        allocate(start, size, PINNED))
RUNTIME(cudaFree, CONTEXT, (Address start), free_device(start))
RUNTIME(cudaFreeHost, CONTEXT, (Address start), free_pinned(start))
RUNTIME(cudaHostRegister, CONTEXT, (Address start, size_t size, unsigned flags),
        register_host(start, size))
RUNTIME(cudaHostUnregister, CONTEXT, (Address start), unregister_host(start))
RUNTIME(cudaMemGetInfo, CONTEXT, (size_t *available, size_t *total), memory_info(available, total))
RUNTIME(cudaHostGetDevicePointer, CONTEXT, (Address *device, Address host, unsigned flags),
        mapped_address(device, host))
RUNTIME(cudaPointerGetAttributes, INIT, (void *attributes, Address address),
        runtime_pointer_attributes(attributes, address))

/* Stream-ordered pools */

RUNTIME(cudaDeviceGetDefaultMemPool, INIT, (Handle *pool, int device),
        check_device(device) ?: GIVE(pool, default_pool(device)))
RUNTIME(cudaDeviceGetMemPool, INIT, (Handle *pool, int device),
        check_device(device) ?: GIVE(pool, default_pool(device)))
RUNTIME(cudaMemPoolCreate, INIT, (Handle *pool, void *properties), create_pool(pool, properties))
RUNTIME(cudaMemPoolDestroy, INIT, (Handle pool), check_pool(pool))
RUNTIME(cudaMemPoolGetAttribute, INIT, (Handle pool, int attribute, void *value),
        pool_attribute(pool, attribute, value))
RUNTIME(cudaMemPoolSetAttribute, INIT, (Handle pool), check_pool(pool))
RUNTIME(cudaMemPoolTrimTo, INIT, (Handle pool), check_pool(pool))
STREAMED(cudaMallocAsync, _ptsz, (Address *start, size_t size, Handle stream),
         allocate_on_stream(start, size, 0, stream))
STREAMED(cudaMallocFromPoolAsync, _ptsz,
         (Address *start, size_t size, Handle pool, Handle stream),
         check_pool(pool) ?: allocate_on_stream(start, size, pool, stream))
STREAMED(cudaFreeAsync, _ptsz, (Address start, Handle stream), free_on_stream(start, stream))

/* Copies and fills */

STREAMED(cudaMemcpy, _ptds, (Address to, Address from, size_t bytes, Direction direction),
         copy(to, from, bytes, direction, 0, SYNC))
STREAMED(cudaMemcpyAsync, _ptsz,
         (Address to, Address from, size_t bytes, Direction direction, Handle stream),
         copy(to, from, bytes, direction, stream, ASYNC))
STREAMED(cudaMemcpyPeerAsync, _ptsz,
         (Address to, int there, Address from, int here, size_t bytes, Handle stream),
         copy(to, from, bytes, DEVICE_TO_DEVICE, stream, ASYNC))
STREAMED(cudaMemcpy2D, _ptds,
         (Address to, size_t to_pitch, Address from, size_t from_pitch, size_t width,
          size_t height, Direction direction),
         copy_rows(to, to_pitch, from, from_pitch, width, height, direction, 0, SYNC))
STREAMED(cudaMemcpy2DAsync, _ptsz,
         (Address to, size_t to_pitch, Address from, size_t from_pitch, size_t width,
          size_t height, Direction direction, Handle stream),
         copy_rows(to, to_pitch, from, from_pitch, width, height, direction, stream, ASYNC))
STREAMED(cudaMemset, _ptds, (Address to, int value, size_t bytes),
         fill(to, value, 1, bytes, 0, SYNC))
STREAMED(cudaMemsetAsync, _ptsz, (Address to, int value, size_t bytes, Handle stream),
         fill(to, value, 1, bytes, stream, ASYNC))
STREAMED(cudaMemset2D, _ptds, (Address to, size_t pitch, int value, size_t width, size_t height),
         fill_rows(to, pitch, value, 1, width, height, 0, SYNC))
STREAMED(cudaMemset2DAsync, _ptsz,
         (Address to, size_t pitch, int value, size_t width, size_t height, Handle stream),
         fill_rows(to, pitch, value, 1, width, height, stream, ASYNC))

/* Streams */

RUNTIME(cudaStreamCreate, CONTEXT, (Handle *stream), create_stream(stream, 0, 0))
RUNTIME(cudaStreamCreateWithFlags, CONTEXT, (Handle *stream, unsigned flags),
        create_stream(stream, flags, 0))
RUNTIME(cudaStreamCreateWithPriority, CONTEXT, (Handle *stream, unsigned flags, int priority),
        create_stream(stream, flags, priority))
RUNTIME(cudaStreamDestroy, CONTEXT, (Handle stream), destroy_stream(stream))
STREAMED(cudaStreamGetFlags, _ptsz, (Handle stream, unsigned *flags), stream_flags(stream, flags))
STREAMED(cudaStreamGetPriority, _ptsz, (Handle stream, int *priority),
         stream_priority(stream, priority))
STREAMED(cudaStreamGetId, _ptsz, (Handle stream, uint64_t *id), stream_id(stream, id))
STREAMED(cudaStreamGetDevice, _ptsz, (Handle stream, int *device), stream_device(stream, device))
STREAMED(cudaLaunchHostFunc, _ptsz, (Handle stream, void (*function)(void *), void *argument),
         launch_callback(stream, (Callback){function, argument}))
STREAMED(cudaStreamQuery, _ptsz, (Handle stream), query_stream(stream))
STREAMED(cudaStreamSynchronize, _ptsz, (Handle stream), synchronise_stream(stream))
STREAMED(cudaStreamWaitEvent, _ptsz, (Handle stream, Handle event, unsigned flags),
         wait_for_event(stream, event, flags))

/* Capture */

STREAMED(cudaStreamBeginCapture, _ptsz, (Handle stream, int mode), begin_capture(stream, mode))
STREAMED(cudaStreamEndCapture, _ptsz, (Handle stream, Handle *graph), end_capture(stream, graph))
STREAMED(cudaStreamIsCapturing, _ptsz, (Handle stream, int *status),
         capture_status(stream, status, NULL))
/* The further results describe the graph, of which there is none. */
STREAMED(cudaStreamGetCaptureInfo, _ptsz, (Handle stream, int *status, uint64_t *id),
         capture_status(stream, status, id))
RUNTIME(cudaThreadExchangeStreamCaptureMode, NOTHING, (int *mode), exchange_capture_mode(mode))
RUNTIME(cudaGraphDestroy, CONTEXT, (Handle graph), graph ? SUCCESS : INVALID_VALUE)

/* Events */

RUNTIME(cudaEventCreate, CONTEXT, (Handle *event), create_event(event))
RUNTIME(cudaEventCreateWithFlags, CONTEXT, (Handle *event, unsigned flags), create_event(event))
RUNTIME(cudaEventDestroy, CONTEXT, (Handle event), destroy_event(event))
STREAMED(cudaEventRecord, _ptsz, (Handle event, Handle stream), record_event(event, stream))
STREAMED(cudaEventRecordWithFlags, _ptsz, (Handle event, Handle stream, unsigned flags),
         record_event(event, stream))
RUNTIME(cudaEventQuery, CONTEXT, (Handle event), query_event(event))
RUNTIME(cudaEventSynchronize, CONTEXT, (Handle event), synchronise_event(event))

/* A launch with <<<...>>> passes through these three, and is dropped in silence if one of them
 * fails in the real runtime. So they succeed, and the launch itself is refused. */

EXPORT Status __cudaPushCallConfiguration(void) { return SUCCESS; }

EXPORT Status __cudaPopCallConfiguration(void) { return SUCCESS; }

EXPORT Status __cudaGetKernel(const void **kernel, const void *function)
{
    return GIVE(kernel, function);
}
