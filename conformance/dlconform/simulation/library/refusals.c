/* Functions that frameworks link to and that the simulation lacks. Each fails, and is recorded.
 *
 * The build adds a stub for every other function that the installed runtime exports or that the
 * driver's header declares, and lookup.c makes more on demand.
 */
#include "model.h"

#include <dlfcn.h>
#include <string.h>

#define NO(name) EXPORT Status name(void) { return refuse(#name, DRIVER_API); }

/* Compiling, loading and launching kernels */
NO(cuFuncGetAttribute) NO(cuFuncSetAttribute) NO(cuFuncSetCacheConfig)
NO(cuLaunchCooperativeKernel) NO(cuLaunchKernel) NO(cuLaunchKernelEx)
NO(cuLibraryLoadData) NO(cuLibraryLoadFromFile)
NO(cuLinkAddData_v2) NO(cuLinkAddFile_v2) NO(cuLinkComplete) NO(cuLinkCreate_v2) NO(cuLinkDestroy)
NO(cuModuleGetFunction) NO(cuModuleGetGlobal_v2) NO(cuModuleLoad) NO(cuModuleLoadData)
NO(cuModuleLoadDataEx) NO(cuModuleUnload)
NO(cuOccupancyMaxActiveBlocksPerMultiprocessor) NO(cuOccupancyMaxPotentialBlockSize)
NO(cuTensorMapEncodeTiled)

/* Contexts other than the primary one */
NO(cuCtxCreate_v2) NO(cuCtxCreate_v4) NO(cuCtxDestroy_v2)

#define NO_LAUNCH(symbol) \
    EXPORT Status symbol(void) { return refuse("cudaLaunchKernel", RUNTIME_API); }

NO_LAUNCH(cudaLaunchKernel) NO_LAUNCH(cudaLaunchKernel_ptsz)
NO_LAUNCH(__cudaLaunchKernel) NO_LAUNCH(__cudaLaunchKernel_ptsz)

static bool is_in_compiler(const void *code)
{
    static const char *const COMPILERS[] = {"/libnvrtc", "/libnvJitLink", "/libnvvm"};
    Dl_info library;
    if (!dladdr(code, &library)) return false;
    for (size_t i = 0; i < LENGTH(COMPILERS); i++) {
        if (strstr(library.dli_fname, COMPILERS[i])) return true;
    }
    return false;
}

/* The driver's undocumented tables. NVIDIA's compilers ask for them and go on without. A
 * statically linked runtime asks once, and from then on fails without another call to record. */
EXPORT Status cuGetExportTable(void)
{
    if (is_in_compiler(__builtin_return_address(0))) return NOT_SUPPORTED;
    enter((Call){__func__, DRIVER_API, NOTHING, LEGACY_STREAM});
    return leave(lacks_for_good(__func__));
}
