/* cuGetProcAddress, which finds a driver function by its plain name and a CUDA version.
 *
 * Bindings look up hundreds of functions that they never call, so that must succeed. A function
 * that the simulation lacks gets a stub of its own, which can then say what was called.
 */
#include "model.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { PER_THREAD_LOOKUP = 2 };

/* As a rule NAME_v2 is what NAME has meant for years. These changed their parameters lately. */
static const struct {
    const char *name;
    int version;
} RECENT_CHANGES[] = {
    {"cuCtxGetDevice", 13000},
    {"cuCtxSynchronize", 13000},
    {"cuGetProcAddress", 12000},
    {"cuStreamGetCtx", 12050},
};

/* Applies f to the octal numbers from 0000 to 01777. */
#define EIGHT(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7)
#define SIXTY_FOUR(f, n)                                          \
    EIGHT(f, n##0) EIGHT(f, n##1) EIGHT(f, n##2) EIGHT(f, n##3)   \
    EIGHT(f, n##4) EIGHT(f, n##5) EIGHT(f, n##6) EIGHT(f, n##7)
#define HALF(f, n)                                                                    \
    SIXTY_FOUR(f, n##0) SIXTY_FOUR(f, n##1) SIXTY_FOUR(f, n##2) SIXTY_FOUR(f, n##3)   \
    SIXTY_FOUR(f, n##4) SIXTY_FOUR(f, n##5) SIXTY_FOUR(f, n##6) SIXTY_FOUR(f, n##7)
#define FOR_EACH_STUB(f) HALF(f, 00) HALF(f, 01)

static char stub_names[02000][96];

#define DEFINE_STUB(n) static Status stub_##n(void) { return refuse(stub_names[n], DRIVER_API); }
#define LIST_STUB(n) stub_##n,
FOR_EACH_STUB(DEFINE_STUB)
static Status (*const STUBS[])(void) = {FOR_EACH_STUB(LIST_STUB)};

static Status nameless_stub(void) { return refuse("a function from cuGetProcAddress", DRIVER_API); }

static void *stub_for(const char *name)
{
    size_t i = 0;
    enter((Call){"cuGetProcAddress", DRIVER_API, NOTHING, LEGACY_STREAM});
    while (i < LENGTH(STUBS) && *stub_names[i] && strcmp(stub_names[i], name) != 0) i++;
    if (i < LENGTH(STUBS)) snprintf(stub_names[i], sizeof stub_names[i], "%s", name);
    leave(SUCCESS);
    return i < LENGTH(STUBS) ? STUBS[i] : nameless_stub;
}

static void *exported(const char *name, const char *revision, const char *suffix)
{
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s%s", name, revision, suffix);
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return NULL;
    void *function = dlsym(library, symbol);
    dlclose(library);
    return function;
}

static const char *revision_of(const char *name, int version)
{
    for (size_t i = 0; i < LENGTH(RECENT_CHANGES); i++) {
        if (strcmp(RECENT_CHANGES[i].name, name) == 0) {
            return version >= RECENT_CHANGES[i].version ? "_v2" : "";
        }
    }
    return exported(name, "_v2", "") ? "_v2" : "";
}

/* Called without the lock: a library's constructor may hold the loader's and want ours. */
Status look_up(const char *name, void **function, int version, uint64_t flags, int *outcome)
{
    if (!name || !function) return INVALID_VALUE;
    const char *revision = revision_of(name, version);
    *function = NULL;
    if (flags == PER_THREAD_LOOKUP) {
        *function = exported(name, revision, "_ptsz") ?: exported(name, revision, "_ptds");
    }
    if (!*function) *function = exported(name, revision, "") ?: stub_for(name);
    if (outcome) *outcome = 0;
    return SUCCESS;
}
