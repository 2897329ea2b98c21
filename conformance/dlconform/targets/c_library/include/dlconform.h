/* The hooks through which `dlconform run c:PATH` tests a shared library. For C99 and C++.
 *
 * Define those that your library has a use for, each as a line or two that call its public
 * functions. A hook must not check, convert or mend a tensor, or it hides the library's faults.
 *
 *   The library                                   Hooks
 *   reads a DLTensor during a call                borrow
 *   takes a managed tensor over                   adopt, release, and read or export
 *   exports arrays of its own                     create, export, release
 *   returns new managed tensors, with no arrays   produce
 *
 * An array is whatever pointer your library knows it by. Any hook may refuse a dtype, a rank or a
 * layout. If you have a dlpack.h, include it before this file.
 */
#ifndef DLCONFORM_H_
#define DLCONFORM_H_

#include <stddef.h>
#include <stdint.h>

#if !defined(DLPACK_DLPACK_H_) && !defined(DLPACK_MAJOR_VERSION) && !defined(DLPACK_VERSION)
#if defined(__has_include)
#if __has_include("dlpack.h")
#include "dlpack.h"
#elif __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif
#endif

/* Without a dlpack.h, these are the types of DLPack 1.1. Define DLPACK_DLPACK_H_ to have none. */
#if !defined(DLPACK_DLPACK_H_) && !defined(DLPACK_MAJOR_VERSION) && !defined(DLPACK_VERSION)
#define DLPACK_DLPACK_H_
#define DLPACK_MAJOR_VERSION 1
#define DLPACK_MINOR_VERSION 1
#define DLPACK_FLAG_BITMASK_READ_ONLY (1UL << 0)
#define DLPACK_FLAG_BITMASK_IS_COPIED (1UL << 1)
#define DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED (1UL << 2)
#ifdef __cplusplus
typedef enum : int32_t {
#else
typedef enum {
#endif
    kDLCPU = 1, kDLCUDA, kDLCUDAHost, kDLOpenCL, kDLVulkan = 7, kDLMetal, kDLVPI, kDLROCM,
    kDLROCMHost, kDLExtDev, kDLCUDAManaged, kDLOneAPI, kDLWebGPU, kDLHexagon, kDLMAIA
} DLDeviceType;
typedef enum {
    kDLInt, kDLUInt, kDLFloat, kDLOpaqueHandle, kDLBfloat, kDLComplex, kDLBool, kDLFloat8_e3m4,
    kDLFloat8_e4m3, kDLFloat8_e4m3b11fnuz, kDLFloat8_e4m3fn, kDLFloat8_e4m3fnuz, kDLFloat8_e5m2,
    kDLFloat8_e5m2fnuz, kDLFloat8_e8m0fnu, kDLFloat6_e2m3fn, kDLFloat6_e3m2fn, kDLFloat4_e2m1fn
} DLDataTypeCode;
typedef struct { uint32_t major, minor; } DLPackVersion;
typedef struct { DLDeviceType device_type; int32_t device_id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;
typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;
typedef struct DLManagedTensor {
    DLTensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensor *self);
} DLManagedTensor;
typedef struct DLManagedTensorVersioned {
    DLPackVersion version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif

struct DLManagedTensorVersioned; /* A dlpack.h from before 1.0 lacks it. */

#ifdef __cplusplus
#define DLCONFORM_HOOK extern "C" __attribute__((visibility("default")))
#else
#define DLCONFORM_HOOK __attribute__((visibility("default")))
#endif

/* ---- Consuming ---- */

/* Write the elements of `tensor` to `out` in row-major order and in their own dtype, and keep
 * nothing. `out` has room for exactly those. Return 0, or anything else to refuse. */
DLCONFORM_HOOK int dlconform_borrow(const DLTensor *tensor, void *out);

/* Take `tensor` over and return an array, which may share its memory or be a copy. To refuse:
 *   return NULL               if the library leaves a refused tensor with its caller;
 *   return DLCONFORM_RELEASED if it is the library's job to call the deleter even then.
 * For an unknown major version, NULL is right either way. Needs dlconform_release. */
DLCONFORM_HOOK void *dlconform_adopt(struct DLManagedTensorVersioned *tensor);
DLCONFORM_HOOK void *dlconform_adopt_legacy(DLManagedTensor *tensor);
#define DLCONFORM_RELEASED ((void *)(intptr_t)-1)

/* ---- Arrays, from adopt or create ---- */

/* Write the elements of `array` to `out`, as dlconform_borrow does. Return 0, or anything else if
 * the library cannot read this array. Without this hook, an array is read through its export. */
DLCONFORM_HOOK int dlconform_read(void *array, void *out);

/* Store the dtype and the extents that the library has for `array`, and return its rank. `shape`
 * has room for 512. Without this hook, dlconform_read is taken to give those that went in, and only
 * the values are checked. Needs dlconform_read. */
DLCONFORM_HOOK int dlconform_describe(void *array, DLDataType *dtype, int64_t *shape);

/* Let go of `array`. It is called once for each, perhaps while exports of it are still in use. */
DLCONFORM_HOOK void dlconform_release(void *array);

/* ---- Producing ---- */

/* Return a new array with a copy of `values`, or NULL to refuse. `values` is row-major, on the CPU,
 * has strides and no byte_offset, and is gone after the call. The array may have any layout.
 * Without this hook, the arrays to export come from adopt. Needs dlconform_release. */
DLCONFORM_HOOK void *dlconform_create(const DLTensor *values);

/* Return an export of `array`, or NULL to refuse. It may be called many times on one array. The
 * caller owns each export and calls its deleter, before or after dlconform_release. */
DLCONFORM_HOOK struct DLManagedTensorVersioned *dlconform_export(void *array);
DLCONFORM_HOOK DLManagedTensor *dlconform_export_legacy(void *array);

/* Return a new tensor with a copy of `values`, which are as for dlconform_create, or NULL to
 * refuse. The caller calls its deleter. This is for a library in which no array stays behind. */
DLCONFORM_HOOK struct DLManagedTensorVersioned *dlconform_produce(const DLTensor *values);
DLCONFORM_HOOK DLManagedTensor *dlconform_produce_legacy(const DLTensor *values);

/* ---- Reports ---- */

/* Return the library's version. */
DLCONFORM_HOOK const char *dlconform_version(void);

#endif
