/* What frameworks look for before they believe that there is a GPU. */
#include "model.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* The driver's device file seems to exist. Python asks by one of these two, depending on the C
 * library that it was built against. */

EXPORT int stat64(const char *path, struct stat64 *result)
{
    return fstatat64(AT_FDCWD, strcmp(path, "/dev/nvidiactl") ? path : "/dev/null", result, 0);
}

EXPORT int __xstat64(int version, const char *path, struct stat64 *result)
{
    return stat64(path, result);
}

/* The management library starts, and knows nothing. */

EXPORT int nvmlInit_v2(void) { return 0; }

EXPORT int nvmlShutdown(void) { return 0; }

EXPORT const char *nvmlErrorString(int status) { return error_text(NOT_SUPPORTED); }

/* So does cuDNN, without which XLA compiles nothing. The real one has a runtime linked in. */

EXPORT int cudnnCreate(Handle *handle) { return GIVE(handle, 1); }

EXPORT int cudnnDestroy(Handle handle) { return 0; }

EXPORT int cudnnSetStream(Handle handle, Handle stream) { return 0; }

EXPORT size_t cudnnGetVersion(void) { return 99999; }

EXPORT int cudnnGetProperty(int part, int *number) { return GIVE(number, part ? 99 : 9); }

/* Compiled code registers its kernels as it is loaded. None will be launched. */

EXPORT void **__cudaRegisterFatBinary(void *binary)
{
    static void *handle;
    return &handle;
}

#define IGNORED(name) EXPORT void name(void) {}

IGNORED(__cudaRegisterFatBinaryEnd) IGNORED(__cudaUnregisterFatBinary)
IGNORED(__cudaRegisterFunction) IGNORED(__cudaRegisterVar) IGNORED(__cudaRegisterHostVar)
IGNORED(__cudaRegisterManagedVar) IGNORED(__cudaRegisterUnifiedTable)

EXPORT char __cudaInitModule(void) { return true; }
