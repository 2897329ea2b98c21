{# What the checks stand on, as a Jinja template. A script keeps only the paragraphs that it needs.

The cases of one script may take different routes, so no name here has two meanings. #}
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The structs of dlpack.h. */
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;
typedef struct {
    void *data;
    struct { int32_t device_type, device_id; } device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;
typedef struct DLManagedTensor {
    DLTensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensor *);
} DLManagedTensor;
typedef struct DLManagedTensorVersioned {
    struct { uint32_t major, minor; } version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;

extern int dlconform_borrow(const DLTensor *tensor, void *out);

extern int dlconform_read(void *array, void *out);

extern int dlconform_describe(void *array, DLDataType *dtype, int64_t *shape);

extern void *dlconform_create(const DLTensor *values);

extern void dlconform_release(void *array);
{% for suffix in ("", "_legacy") %}
extern void *dlconform_adopt{{ suffix }}({{ managed(suffix) }} *tensor);

extern {{ managed(suffix) }} *dlconform_export{{ suffix }}(void *array);

extern {{ managed(suffix) }} *dlconform_produce{{ suffix }}(const DLTensor *values);
{% endfor %}
static void expect(const char *what, long long actual, long long expected)
{
    if (actual == expected) return;
    printf("%s\nexpected: %lld\nactual:   %lld\n", what, expected, actual);
    exit(1);
}

static size_t item_size(DLDataType dtype) { return (dtype.bits * dtype.lanes + 7u) / 8; }

static size_t size_of(const DLTensor *tensor)
{
    size_t size = item_size(tensor->dtype);
    for (int axis = 0; axis < tensor->ndim; axis++) size *= (size_t)tensor->shape[axis];
    return size;
}

static size_t whole_pages(size_t size) { return size + -size % (size_t)getpagesize(); }

/* Map zeroed bytes that end at a page which faults when it is touched. */
static char *guarded(size_t size)
{
    size_t page = whole_pages(1), body = whole_pages(size);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *pages = mmap(NULL, page + body + page, PROT_NONE, flags, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + page, body, PROT_READ | PROT_WRITE)) {
        perror("mmap");
        exit(2);
    }
    return pages + page + body - size;
}

static void unmap(char *memory, size_t size)
{
    size_t page = whole_pages(1), body = whole_pages(size);
    munmap(memory + size - body - page, page + body + page);
}

static void fill(char *memory, size_t size, const void *values, size_t period)
{
    for (size_t i = 0; i < size; i++) memory[i] = ((const char *)values)[i % period];
}

/* Copy the elements of a tensor in row-major order, as dlpack.h defines them. */
static char *elements(const DLTensor *tensor)
{
    int64_t item = (int64_t)item_size(tensor->dtype), size = (int64_t)size_of(tensor);
    char *copy = malloc((size_t)size + 1);
    for (int64_t i = 0; i < size / item; i++) {
        int64_t at = tensor->strides ? 0 : i, rest = i;
        for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; axis--) {
            at += rest % tensor->shape[axis] * tensor->strides[axis];
            rest /= tensor->shape[axis];
        }
        memcpy(copy + i * item, (char *)tensor->data + tensor->byte_offset + at * item, item);
    }
    return copy;
}

static void show(const char *label, const char *element, DLDataType dtype)
{
    union { float single; double twice; unsigned char bytes[16]; } value;
    memcpy(&value, element, item_size(dtype));
    printf("%s", label);
    if (dtype.code == 2 && dtype.bits > 16) {
        printf("%g, ", dtype.bits == 32 ? value.single : value.twice);
    }
    printf("bytes");
    for (size_t i = 0; i < item_size(dtype); i++) printf(" %02x", value.bytes[i]);
    printf("\n");
}

static void expect_values(const char *actual, const char *expected, const DLTensor *like)
{
    size_t item = item_size(like->dtype);
    for (size_t at = 0, size = size_of(like); at < size; at += item) {
        if (!memcmp(actual + at, expected + at, item)) continue;
        printf("element %zu\n", at / item);
        show("expected: ", expected + at, like->dtype);
        show("actual:   ", actual + at, like->dtype);
        exit(1);
    }
}

static void expect_shape(const DLTensor *actual, const DLTensor *like)
{
    expect("ndim", actual->ndim, like->ndim);
    for (int i = 0; i < like->ndim; i++) expect("an extent", actual->shape[i], like->shape[i]);
    expect("dtype.code", actual->dtype.code, like->dtype.code);
    expect("dtype.bits", actual->dtype.bits, like->dtype.bits);
    expect("dtype.lanes", actual->dtype.lanes, like->dtype.lanes);
}

static void expect_tensor(const DLTensor *actual, const char *expected, const DLTensor *like)
{
    expect_shape(actual, like);
    expect("has data", actual->data || !size_of(like), 1);
    for (int i = 0; actual->strides && size_of(like) && i < like->ndim; i++) {
        int64_t stride = like->shape[i] > 1 ? actual->strides[i] : 0;
        expect("a stride fits any address space", stride < 1LL << 58 && stride > -(1LL << 58), 1);
    }
    if (size_of(like)) { /* A large block is unmapped when it is freed. */
        uintptr_t first = (uintptr_t)actual->data + actual->byte_offset;
        void *page = (void *)(first - first % (uintptr_t)sysconf(_SC_PAGESIZE));
        expect("the memory is still mapped", msync(page, 1, MS_ASYNC) == 0, 1);
    }
    char *values = elements(actual);
    expect_values(values, expected, like);
    free(values);
}

/* A lent tensor counts the calls of its deleter, which overwrites `size` bytes of `memory`. */
typedef struct { int releases; char *memory; size_t size; } Loan;

static void repay(Loan *loan)
{
    if (loan->releases++ == 0 && loan->memory) memset(loan->memory, 0xA5, loan->size);
}

static DLTensor describe(void *array)
{
    static int64_t shape[512];
    DLTensor said = {.shape = shape};
    said.ndim = dlconform_describe(array, &said.dtype, shape);
    return said;
}
{% for suffix in ("", "_legacy") %}
static void count_release{{ suffix }}({{ managed(suffix) }} *self) { repay(self->manager_ctx); }

/* Return the array, or NULL if the tensor is refused. */
static void *adopt{{ suffix }}({{ managed(suffix) }} *tensor)
{
    void *array = dlconform_adopt{{ suffix }}(tensor);
    if (!array && tensor->deleter) tensor->deleter(tensor); /* It was left with us. */
    return array == (void *)-1 ? NULL : array;              /* That is DLCONFORM_RELEASED. */
}

static void release_export{{ suffix }}({{ managed(suffix) }} *exported)
{
    if (exported && exported->deleter) exported->deleter(exported);
}

static void free_copy{{ suffix }}({{ managed(suffix) }} *self) { free(self); }

/* Copy a row-major tensor into one block of memory, which its deleter frees. */
static {{ managed(suffix) }} *copy_of{{ suffix }}(const DLTensor *tensor)
{
    size_t axes = 8 * (size_t)tensor->ndim, head = 256 * (2 + axes / 128), size = size_of(tensor);
    char *block = aligned_alloc(256, head + size + -size % 256);
    {{ managed(suffix) }} *copy = ({{ managed(suffix) }} *)block;
    *copy = ({{ managed(suffix) }}){ {{- "" if suffix else ".version = {1, 1}, " }}.deleter = free_copy{{ suffix }}};
    copy->dl_tensor = *tensor;
    copy->dl_tensor.shape = memcpy(block + 256, tensor->shape, axes);
    copy->dl_tensor.strides = memcpy(block + 256 + axes, tensor->strides, axes);
    copy->dl_tensor.data = memcpy(block + head, tensor->data, size);
    return copy;
}
{% endfor %}
/* The values that a hook is given are gone after the call. */
static void discard(DLManagedTensor *copy)
{
    char *end = (char *)copy->dl_tensor.data + size_of(&copy->dl_tensor);
    for (volatile char *at = (char *)copy; at < end; at++) *at = (char)0xA5;
    free(copy);
}
{% if maker %}
/* Return an array of the library's with these values, or NULL if they are refused. */
static void *create(const DLTensor *values)
{
%% if maker == "dlconform_create"
    DLManagedTensor *copy = copy_of_legacy(values);
    void *array = dlconform_create(&copy->dl_tensor);
    discard(copy);
    return array;
%% else
%% set suffix = maker.removeprefix("dlconform_adopt")
    return adopt{{ suffix }}(copy_of{{ suffix }}(values));
%% endif
}

/* Have the library's allocator reuse whatever it believes to be free. */
static void churn(const DLTensor *like, void *others[2])
{
    DLTensor zeros = *like;
    zeros.data = calloc(size_of(like) + 1, 1);
    for (int i = 0; i < 2; i++) others[i] = create(&zeros);
    free(zeros.data);
}
{% endif %}
{%- for suffix in ("", "_legacy") %}
static {{ managed(suffix) }} *produce{{ suffix }}(const DLTensor *values)
{
    DLManagedTensor *copy = copy_of_legacy(values);
    {{ managed(suffix) }} *exported = dlconform_produce{{ suffix }}(&copy->dl_tensor);
    discard(copy);
    return exported;
}
{% endfor %}
static long long bytes_resident(void)
{
    long long pages = 0;
    malloc_trim(0);
    FILE *file = fopen("/proc/self/statm", "r");
    if (file && fscanf(file, "%*s %lld", &pages) != 1) pages = 0;
    if (file) fclose(file);
    return pages * getpagesize();
}

static long long bytes_in_use(void)
{
#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 233
    return (long long)(mallinfo2().uordblks + mallinfo2().hblkhd);
#else
    return 0;
#endif
}

/* Caches and pools level off, so a leak is growth that lasts for nine rounds out of ten. */
static void expect_no_leak(void (*cycle)(const DLTensor *), const DLTensor *values, int calls,
                           long long allowed)
{
    long long kept = 0;
    for (int round = 0, flat = 0; round < 10; round++) {
        long long resident = bytes_resident(), in_use = bytes_in_use();
        for (int i = 0; i < calls; i++) cycle(values);
        resident = bytes_resident() - resident, in_use = bytes_in_use() - in_use;
        long long growth = (resident > in_use ? resident : in_use) / calls;
        if (growth > allowed) kept = growth;
        else if (++flat == 2) return;
    }
    expect("bytes kept each time", kept, 0);
}
