/* A stand-in for the CUDA driver and runtime, with two devices and no kernels.
 *
 * driver.c and runtime.c translate the two APIs into the one model that is declared here. It
 * needs no NVIDIA header: both APIs pass handles, addresses and enumerations as plain integers.
 * Unless a comment says otherwise, a function expects the library's lock to be held.
 */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(sizeof(void *) == 8, "the struct layouts assume a 64-bit platform");

#define EXPORT __attribute__((visibility("default")))
#define LENGTH(array) (sizeof(array) / sizeof *(array))

typedef uintptr_t Address;
typedef uintptr_t Handle;

/* CUresult and cudaError_t agree on these numbers. */
typedef enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    ALREADY_REGISTERED = 712,
    NOT_REGISTERED = 713,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_UNMATCHED = 903,
    CAPTURE_UNJOINED = 904,
    CAPTURE_ISOLATION = 905,
    CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907,
} Status;

enum { CUDA_VERSION = 13000 };
enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };

/* Returns from the calling function unless the step succeeds. */
#define TRY(step) do { Status failure = (step); if (failure) return failure; } while (0)

/* Stores a result through the caller's pointer. */
#define GIVE(result, value) ((result) ? (*(result) = (value), SUCCESS) : INVALID_VALUE)

/* calls.c: the lock, the trace, and the record of missing calls */

typedef enum { DRIVER_API, RUNTIME_API } Api;
typedef enum { NOTHING, INIT, CONTEXT } Requirement;

typedef struct {
    const char *name;
    Api api;
    Requirement requires;
    Handle default_stream; /* what stream 0 means in this call */
} Call;

extern _Thread_local Call this_call;
extern _Thread_local Status last_runtime_error;
extern Status device_fault; /* once work has faulted, what every call returns */

Status enter(Call call);      /* takes the lock, even when it fails */
Status leave(Status outcome); /* releases it */
void lock(void);
void unlock(void);
void pause_unlocked(void);
void end_pauses(void);
Status lacks(const char *name);
Status lacks_for_good(const char *name); /* even a reset leaves this on record */
Status refuse(const char *name, Api api); /* the whole body of a stub: takes the lock itself */
void trace(const char *kind, Handle stream, Handle event, Address to, Address from, size_t bytes);
void *resize(void *block, size_t bytes);

/* Defines an exported function, whose outcome is that of the expression `body`. */
#define ENTRY(symbol, name, api, requires, default_stream, parameters, body) \
    EXPORT Status symbol parameters                                          \
    {                                                                        \
        Status unmet = enter((Call){name, api, requires, default_stream});   \
        return leave(unmet ? unmet : (Status)(body));                        \
    }

/* errors.c: neither needs the lock, and both give NULL for a status that is never returned */

const char *error_name(Status status, Api api);
const char *error_text(Status status);

/* device.c: the devices and their primary contexts */

enum { MOST_DEVICES = 2 };
#define DEVICE_MEMORY_BYTES ((size_t)80 << 30)

extern _Thread_local Handle current_context;

Status initialise(void);
Status meet(Requirement requirement, Api api);
Status check_device(int device);
Status check_context(Handle context);
int device_count(void);
Handle context_of(int device);
int device_of(Handle context); /* 0 for no context, as the runtime has it */
static inline int current_device(void) { return device_of(current_context); }
Status retain_context(Handle *context, int device);
Status context_state(int device, unsigned *flags, int *active);
Status set_context(Handle context);
Status push_context(Handle context);
Status pop_context(Handle *context);
Status device_name(char *name, int length);
Status device_bus_id(char *id, int length, int device);
Status device_uuid(char *uuid, int device);
Status device_attribute(int *value, int attribute);
Status device_properties(void *properties, int device);
Status priority_range(int *least, int *greatest);

/* memory.c: allocations */

typedef enum { PAGEABLE, PINNED, REGISTERED, DEVICE, MANAGED } Space;

typedef struct {
    Address start;
    size_t size;
    Space space;
    char *bytes; /* where the contents really are, or NULL once they are gone */
    uint64_t id;
    int device;
    Handle pool;    /* the stream-ordered pool that it came from, or 0 */
    unsigned users; /* its owner, and each piece of queued work that refers to it */
} Allocation;

static inline bool on_device(Space space) { return space == DEVICE || space == MANAGED; }

/* One side of a copy or fill: rows that lie `pitch` bytes apart. */
typedef struct {
    Address start;
    size_t pitch;
    Space space;
    Allocation *allocation; /* NULL for pageable memory */
} Rows;

Allocation *allocation_at(Address address);
Status locate(Rows *rows, size_t size);
Status reserve(Address *start, size_t size, size_t alignment);
Status allocate_at(Address start, size_t size, Space space, int device);
Status allocate(Address *start, size_t size, Space space);
void hold(Allocation *allocation); /* these two accept NULL */
void let_go(Allocation *allocation);
void discard(Address start);
Status free_device(Address start);
Status free_pinned(Address start);
Status register_host(Address start, size_t size);
Status unregister_host(Address start);
Status memory_info(size_t *available, size_t *total);

/* pools.c: stream-ordered allocation */

Handle default_pool(int device);
Status check_pool(Handle pool);
Status create_pool(Handle *pool, const void *properties);
Status pool_attribute(Handle pool, int attribute, void *value);
Status allocate_on_stream(Address *start, size_t size, Handle pool, Handle stream);
Status free_on_stream(Address start, Handle stream);

/* virtual.c: virtual memory management */

enum { GRANULARITY = 2 << 20 };

Status create_physical(Handle *physical, size_t size, const void *properties);
Status map_physical(Address start, size_t size, size_t offset, Handle physical);
Status physical_at(Handle *physical, Address address);
Status unmap_physical(Address start, size_t size);

/* pointers.c: what may be asked about an address */

Status address_range(Address *start, size_t *size, Address address);
Status mapped_address(Address *device, Address host);
Status pointer_attribute(void *value, int attribute, Address address);
Status pointer_attributes(unsigned count, const int *attributes, void **values, Address address);
Status runtime_pointer_attributes(void *attributes, Address address);

/* schedule.c: the order in which work runs */

/* Work is numbered from 1 as it is queued. Ticket 0 stands for work that has finished. */
typedef uint64_t Ticket;

/* A place in a capture: which capture, or 0, and one bit for each piece of work that comes before. */
typedef struct {
    uint64_t capture, after;
} Captured;

typedef struct {
    Handle handle;
    int device;
    bool blocking; /* takes turns with its device's legacy default stream */
    int priority;
    Ticket last;
    Captured captured;
} Stream;

typedef struct {
    void (*function)(void *); /* NULL once it has returned */
    void *argument;
} Callback;

typedef struct {
    enum { MARK, GATE, COPY, FILL, FREE, CALLBACK, FAULT } kind;
    Rows to, from;
    size_t width, height; /* the bytes in a row, and the number of rows */
    uint32_t value;       /* a fill's pattern, or what a gate waits for */
    unsigned comparison;  /* how a gate compares */
    char *staged;         /* a copy of a pageable source, which the schedule frees */
    Callback callback;
} Task;

Ticket submit(Stream *stream, Task task, Ticket after);
void finish(Ticket goal);
void finish_stream(const Stream *stream);
void finish_device(int device);
Status poll_work(Ticket goal);
Status poll_stream(const Stream *stream);
void run_what_can_run(void);
void keep_up(void);
bool next_callback(Ticket *ticket, Callback *callback);
void end_callback(Ticket ticket);

/* callbacks.c: functions of the host's that are queued on a stream */

Status launch_callback(Handle stream, Callback callback);

/* capture.c: stream capture */

Status begin_capture(Handle stream, int mode);
Status end_capture(Handle stream, Handle *graph);
Status capture_status(Handle stream, int *status, uint64_t *id);
Status exchange_capture_mode(int *mode);
bool is_captured(Captured place);
Status forbid_during_capture(Captured place, Status failure);
Status forbid_on_device(int device);
Status check_implicit_order(const Stream *stream);
Status enqueue(Stream *stream, Task task);
Status join_capture(Stream *stream, Captured event);

/* tasks.c: what work does when it runs */

bool is_held(const Task *task);
void perform(const Task *task);

/* streams.c: streams and events */

Status find_stream(Handle handle, Stream **stream);
Status check_stream(Handle handle);
Status create_stream(Handle *handle, unsigned flags, int priority);
Status destroy_stream(Handle handle);
Status stream_flags(Handle handle, unsigned *flags);
Status stream_priority(Handle handle, int *priority);
Status stream_device(Handle handle, int *device);
Status stream_context(Handle handle, Handle *context);
Status stream_id(Handle handle, uint64_t *id);
Status query_stream(Handle handle);
Status synchronise_stream(Handle handle);
Status synchronise_device(int device);
Status wait_for_event(Handle stream, Handle event, unsigned flags);
Status wait_for_value(Handle stream, Address word, uint32_t value, unsigned flags);
Status create_event(Handle *handle);
Status destroy_event(Handle handle);
Status record_event(Handle event, Handle stream);
Status query_event(Handle handle);
Status synchronise_event(Handle handle);

/* transfers.c: copies and fills, and when they make the host wait */

/* The values of cudaMemcpyKind. */
typedef enum { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFERRED } Direction;
typedef enum { SYNC, ASYNC } Form; /* whether the function's name ends in Async */

Status copy(Address to, Address from, size_t bytes, Direction direction, Handle stream, Form form);
Status copy_rows(Address to, size_t to_pitch, Address from, size_t from_pitch, size_t width,
                 size_t height, Direction direction, Handle stream, Form form);
Status fill(Address to, uint32_t value, size_t unit, size_t count, Handle stream, Form form);
Status fill_rows(Address to, size_t pitch, uint32_t value, size_t unit, size_t count,
                 size_t height, Handle stream, Form form);

/* lookup.c: cuGetProcAddress */

Status look_up(const char *name, void **function, int version, uint64_t flags, int *outcome);
