/* A C library for the tests. It is sound, but for the faults that $FAULTS lists with commas.
 *
 * Macros choose its hooks: ADOPT, BORROW, READ, DESCRIBE, CREATE, EXPORT and PRODUCE, in the kinds
 * VERSIONED and LEGACY. COPIES has it copy what it adopts. ONLY_CODE, ONLY_BITS, ONLY_RANK and
 * IMAGES limit what it takes.
 */
#include <dlconform.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static int has(const char *fault)
{
    const char *list = getenv("FAULTS"), *at = list;
    size_t length = strlen(fault);
    for (; at && (at = strstr(at, fault)); at += length)
        if ((at == list || at[-1] == ',') && (!at[length] || at[length] == ',')) return 1;
    return 0;
}

typedef struct {
    int references;
    DLTensor tensor;
    uint64_t flags;
    pthread_t thread;
    void *owned;
    DLManagedTensorVersioned *versioned;
    DLManagedTensor *legacy;
} Array;

static int64_t count(const DLTensor *t)
{
    int64_t n = 1;
    for (int axis = 0; axis < t->ndim; axis++) n *= t->shape[axis];
    return n;
}

static int takes(const DLTensor *t)
{
#ifdef ONLY_RANK
    if (t->ndim != ONLY_RANK) return 0;
#endif
#ifdef IMAGES
    if (t->shape[t->ndim - 1] != 3) return 0;
#endif
#ifdef ONLY_BITS
    if (t->dtype.code != ONLY_CODE || t->dtype.bits != ONLY_BITS) return 0;
#endif
    int known = t->dtype.code <= kDLFloat && t->dtype.bits >= 8 && !(t->dtype.bits & (t->dtype.bits - 1));
    return known && (t->dtype.lanes == 1 || has("lanes")) && count(t) < 1 << 24 &&
           (t->device.device_type == kDLCPU || has("device"));
}

static void gather(const DLTensor *t, char *out)
{
    int size = t->dtype.bits / 8, narrow = has("int-offsets"), unsigned_ = has("abs-strides");
    int compact = has("strides") || (!t->strides && !has("null-strides"));
    char *first = (char *)t->data + (has("byte-offset") ? 0 : t->byte_offset);
    for (int64_t i = 0, n = count(t); i < n; i++) {
        int64_t at = compact ? i : 0, rest = i;
        for (int axis = t->ndim - 1; !compact && axis >= 0; rest /= t->shape[axis--])
            at += rest % t->shape[axis] * (unsigned_ ? llabs(t->strides[axis]) : t->strides[axis]);
        memcpy(out + i * size, first + (narrow ? (int32_t)at : at) * size, size);
    }
    if (has("scribbles") && count(t)) *(volatile char *)first = first[0];
}

static Array *wrap(const DLTensor *t, int copy)
{
    Array *a = calloc(1, sizeof *a);
    *a = (Array){.references = 1, .tensor = *t, .thread = pthread_self()};
    int64_t *axes = malloc(16 * t->ndim + 1), step = 1;
    a->tensor.shape = axes, a->tensor.strides = axes + t->ndim;
    for (int axis = t->ndim - 1; axis >= 0; step *= t->shape[axis--]) {
        axes[axis] = t->shape[axis];
        axes[t->ndim + axis] = !copy && (t->strides || has("null-strides")) ? t->strides[axis] : step;
    }
    a->tensor.dtype.lanes = 1;
    if (copy) {
        size_t size = count(t) * t->dtype.bits / 8;
        a->tensor.data = a->owned = size || has("empty-data") ? malloc(size + 1) : NULL;
        a->tensor.byte_offset = 0;
        gather(t, a->owned);
    }
    return a;
}

static void repay(Array *a)
{
    for (int calls = has("twice") ? 2 : 1; calls; calls--) {
        if (a->versioned && (a->versioned->deleter || has("null-deleter"))) a->versioned->deleter(a->versioned);
        if (a->legacy && (a->legacy->deleter || has("null-deleter"))) a->legacy->deleter(a->legacy);
    }
    a->versioned = NULL, a->legacy = NULL;
}

static void drop(Array *a)
{
    if (--a->references) return;
    free(a->tensor.shape);
    repay(a);
    free(a->owned);
    free(a);
}

#if ADOPT || CREATE
void dlconform_release(void *array) { drop(array); }
#endif

#if ADOPT
static void *adopt(const DLTensor *t, DLManagedTensorVersioned *versioned, DLManagedTensor *legacy)
{
    if (!takes(t) || (has("refuses-empty") && !count(t))) {
        if (has("releases-refused")) repay(&(Array){.versioned = versioned, .legacy = legacy});
        return NULL;
    }
#if COPIES
    Array *a = wrap(t, 1);
#else
    Array *a = wrap(t, 0);
    a->flags = versioned && !has("drops-flag") ? versioned->flags & 1 : 0;
#endif
    a->versioned = versioned, a->legacy = legacy;
    if (has("signs") && t->dtype.code == kDLUInt) a->tensor.dtype.code = kDLInt;
    if (has("early") || a->owned) repay(a);
    return a;
}
#if VERSIONED
void *dlconform_adopt(DLManagedTensorVersioned *t)
{
    if (t->version.major != 1 && !has("major")) {
        if (t->deleter) t->deleter(t); /* As dlpack.h says. */
        return NULL;
    }
    if (has("minor") && t->version.minor > 10) return NULL;
    return adopt(&t->dl_tensor, t, NULL);
}
#endif
#if LEGACY
void *dlconform_adopt_legacy(DLManagedTensor *t) { return adopt(&t->dl_tensor, NULL, t); }
#endif
#endif

#if BORROW
int dlconform_borrow(const DLTensor *t, void *out) { return takes(t) ? gather(t, out), 0 : -1; }
#endif

#if READ
int dlconform_read(void *array, void *out) { return gather(&((Array *)array)->tensor, out), 0; }
#endif

#if DESCRIBE
int dlconform_describe(void *array, DLDataType *dtype, int64_t *shape)
{
    const DLTensor *t = &((Array *)array)->tensor;
    *dtype = t->dtype;
    memcpy(shape, t->shape, 8 * t->ndim);
    return has("rank-8") && t->ndim > 8 ? 8 : t->ndim;
}
#endif

#if CREATE
void *dlconform_create(const DLTensor *values) { return takes(values) ? wrap(values, 1) : NULL; }
#endif

#if EXPORT || PRODUCE
static DLTensor shared(Array *a)
{
    DLTensor t = a->tensor;
    a->references += !has("no-reference");
    if (has("export-drops-offset")) t.byte_offset = 0;
    if (has("export-null-strides")) t.strides = NULL;
    if (has("export-code") && t.dtype.code == kDLUInt) t.dtype.code = kDLInt;
    return t;
}

static void finish(Array *a, void *export)
{
    if (!has("no-reference")) {
        if (has("thread") && !pthread_equal(a->thread, pthread_self())) abort();
        if (has("frees-data") && a->owned) free(a->owned), a->owned = NULL;
        if (!has("export-leak")) drop(a);
    }
    if (!has("small-leak")) free(export);
}

static void delete_versioned(DLManagedTensorVersioned *t) { finish(t->manager_ctx, t); }
static void delete_legacy(DLManagedTensor *t) { finish(t->manager_ctx, t); }

static DLManagedTensorVersioned *versioned(Array *a)
{
    DLManagedTensorVersioned *t = malloc(sizeof *t);
    *t = (DLManagedTensorVersioned){{!has("export-major"), 2}, a, delete_versioned, a->flags, shared(a)};
    return t;
}

static DLManagedTensor *legacy(Array *a)
{
    if (a->flags & 1) return NULL;
    DLManagedTensor *t = malloc(sizeof *t);
    *t = (DLManagedTensor){shared(a), a, delete_legacy};
    return t;
}
#endif

#if EXPORT && VERSIONED
DLManagedTensorVersioned *dlconform_export(void *array) { return versioned(array); }
#endif
#if EXPORT && LEGACY
DLManagedTensor *dlconform_export_legacy(void *array) { return legacy(array); }
#endif

#if PRODUCE
DLManagedTensor *dlconform_produce_legacy(const DLTensor *values)
{
    if (!takes(values)) return NULL;
    Array *a = wrap(values, 1);
    DLManagedTensor *t = legacy(a);
    drop(a);
    if (has("dangling-shape")) t->dl_tensor.shape = values->shape;
    return t;
}
#endif

const char *dlconform_version(void) { return "1.0 */"; }
