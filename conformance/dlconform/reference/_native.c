/* The parts of the reference producer that cannot be written in Python.
 *
 * A ctypes callback takes the GIL, turns a pending exception into SystemError and can hang
 * at exit. As a deleter it would cause faults that would then be blamed on the framework.
 */
#include <pyconfig.h>
#ifndef Py_GIL_DISABLED
#define Py_LIMITED_API 0x030B0000
#endif
#include <Python.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define POISON 0xA5

/* Mirrored by Account in releases.py. Every manager_ctx points to one. */
typedef struct {
    _Atomic int64_t outstanding;
    void *poison;
    size_t poison_size;
} Account;

/* The managed tensors, as far as their deleters. The 48 bytes are the DLTensor. */
typedef struct Legacy {
    uint64_t dl_tensor[6];
    Account *manager_ctx;
    void (*deleter)(struct Legacy *);
} Legacy;

typedef struct Versioned {
    uint32_t major, minor;
    Account *manager_ctx;
    void (*deleter)(struct Versioned *);
} Versioned;

_Static_assert(sizeof(void *) == 8, "the struct layouts assume a 64-bit platform");

/* Nothing is freed here, so a second call is counted and does no damage. */
static void repay(Account *account)
{
    if (atomic_fetch_sub(&account->outstanding, 1) == 1 && account->poison) {
        memset(account->poison, POISON, account->poison_size);
    }
}

static void delete_legacy(Legacy *self) { repay(self->manager_ctx); }

static void delete_versioned(Versioned *self) { repay(self->manager_ctx); }

static void destroy_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        Legacy *managed = PyCapsule_GetPointer(capsule, "dltensor");
        if (managed->deleter) managed->deleter(managed);
    } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        Versioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (managed->deleter) managed->deleter(managed);
    }
}

static PyObject *lend(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long address, account_address;
    int versioned;
    if (!PyArg_ParseTuple(args, "KpK", &address, &versioned, &account_address)) return NULL;
    void *managed = (void *)(uintptr_t)address;
    Account *account = (Account *)(uintptr_t)account_address;

    if (versioned) {
        ((Versioned *)managed)->manager_ctx = account;
        ((Versioned *)managed)->deleter = delete_versioned;
    } else {
        ((Legacy *)managed)->manager_ctx = account;
        ((Legacy *)managed)->deleter = delete_legacy;
    }
    PyObject *capsule =
        PyCapsule_New(managed, versioned ? "dltensor_versioned" : "dltensor", destroy_capsule);
    if (capsule) atomic_fetch_add(&account->outstanding, 1);
    return capsule;
}

typedef struct {
    _Atomic uint32_t *word;
    struct timespec delay;
} Alarm;

static void *ring(void *argument)
{
    Alarm *alarm = argument;
    while (nanosleep(&alarm->delay, &alarm->delay) != 0 && errno == EINTR) {}
    atomic_store(alarm->word, 1);
    free(alarm);
    return NULL;
}

/* On a thread that needs no GIL, since the caller may be blocked with the GIL in hand. */
static PyObject *set_later(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long address;
    double seconds;
    if (!PyArg_ParseTuple(args, "Kd", &address, &seconds)) return NULL;
    Alarm *alarm = malloc(sizeof *alarm);
    if (!alarm) return PyErr_NoMemory();
    alarm->word = (_Atomic uint32_t *)(uintptr_t)address;
    alarm->delay.tv_sec = (time_t)seconds;
    alarm->delay.tv_nsec = (long)((seconds - (double)alarm->delay.tv_sec) * 1e9);

    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, ring, alarm)) != 0) {
        free(alarm);
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    pthread_detach(thread);
    Py_RETURN_NONE;
}

/* Answers a buffer request from the memoryview `self.view`, but with `self` as the owner. */
static int get_buffer(PyObject *self, Py_buffer *buffer, int flags)
{
    PyObject *view = PyObject_GetAttrString(self, "view");
    if (!view) return -1;
    int status = PyObject_GetBuffer(view, buffer, flags);
    Py_DECREF(view);
    if (status < 0) return -1;
    Py_buffer borrowed = *buffer;
    PyBuffer_Release(&borrowed); /* `self` holds the view, so shape and strides stay valid. */
    buffer->obj = Py_NewRef(self);
    return 0;
}

static PyType_Slot exporter_slots[] = {{Py_bf_getbuffer, get_buffer}, {0, NULL}};

static PyType_Spec exporter_spec = {
    .name = "dlconform.reference._native.BufferExporter",
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = exporter_slots,
};

static int exec_module(PyObject *module)
{
    PyObject *type = PyType_FromSpec(&exporter_spec);
    if (!type) return -1;
    int status = PyModule_AddObjectRef(module, "BufferExporter", type);
    Py_DECREF(type);
    return status;
}

static PyMethodDef methods[] = {
    {"lend", lend, METH_VARARGS, "Give a managed tensor a counting deleter and a capsule."},
    {"set_later", set_later, METH_VARARGS, "Set a 32-bit word to 1 after so many seconds."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, exec_module},
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods, .m_slots = slots,
};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
