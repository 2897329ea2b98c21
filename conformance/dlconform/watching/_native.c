/* The parts of watching that Python cannot do: to hear of a function's calls without replacing
 * it, to speak after a fatal write, and to change the exit status last of all.
 *
 * A function is diverted by giving it a subclass of its own class. It stays the same object, so
 * every name for it, every pickle of it and every compiler's table of known functions still holds.
 */
#include <pyconfig.h>
#ifndef Py_GIL_DISABLED
#define Py_LIMITED_API 0x030B0000
#endif
#include <Python.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <structmember.h>
#include <unistd.h>

/* For each diverted function: (listener, ignored types, wants leaves, is outermost only). */
static PyObject *listeners;
static PyObject *method_type;
/* Whether this thread is in a listener, or in a call whose end a listener waits for. */
static _Thread_local int busy;
static void *(*evaluator_of)(PyInterpreterState *);
static void *usual_evaluator;

/* A compiler that has taken over the evaluation of frames would compile the listener too. */
static void *evaluator(void) { return evaluator_of ? evaluator_of(PyInterpreterState_Get()) : NULL; }

static int is_one_of(PyObject *value, PyObject *types)
{
    int found = PySet_Contains(types, (PyObject *)Py_TYPE(value));
    if (found < 0) PyErr_Clear(); /* A class may be unhashable. */
    return found == 1;
}

/* Add the leaves of dicts, lists and tuples to a list, but for those of ignored types. */
static int gather(PyObject *nest, PyObject *ignored, PyObject *leaves, int depth)
{
    PyObject *key, *value;
    Py_ssize_t at = 0;
    int status = 0;
    if (!nest || depth > 16 || is_one_of(nest, ignored)) return 0;
    if (PyDict_Check(nest))
        while (!status && PyDict_Next(nest, &at, &key, &value))
            status = gather(value, ignored, leaves, depth + 1);
    else if (PyList_Check(nest))
        while (!status && at < PyList_Size(nest))
            status = gather(PyList_GetItem(nest, at++), ignored, leaves, depth + 1);
    else if (PyTuple_Check(nest))
        while (!status && at < PyTuple_Size(nest))
            status = gather(PyTuple_GetItem(nest, at++), ignored, leaves, depth + 1);
    else
        status = PyList_Append(leaves, nest);
    return status;
}

/* Return what the listener makes of a call, or None if the call is of no interest to it. */
static PyObject *tell(PyObject *entry, PyObject *args, PyObject *kwargs)
{
    PyObject *listener = PyTuple_GetItem(entry, 0), *ignored = PyTuple_GetItem(entry, 1);
    if (PyTuple_GetItem(entry, 2) != Py_True) {
        if (PyTuple_Size(args) && is_one_of(PyTuple_GetItem(args, 0), ignored)) Py_RETURN_NONE;
        return PyObject_CallFunctionObjArgs(listener, args, kwargs, NULL);
    }
    PyObject *leaves = PyList_New(0), *ended = NULL;
    if (leaves && !gather(args, ignored, leaves, 0) && !gather(kwargs, ignored, leaves, 0))
        ended = PyList_Size(leaves) ? PyObject_CallFunctionObjArgs(listener, args, leaves, NULL)
                                    : Py_NewRef(Py_None);
    Py_XDECREF(leaves);
    return ended;
}

static PyObject *call(PyObject *self, PyObject *args, PyObject *kwargs)
{
    ternaryfunc plain = PyType_GetSlot(PyType_GetSlot(Py_TYPE(self), Py_tp_base), Py_tp_call);
    PyObject *entry = PyDict_GetItem(listeners, self);
    int was_busy = busy, outermost_only = entry && PyTuple_GetItem(entry, 3) == Py_True;
    if (!entry || (outermost_only && busy) || evaluator() != usual_evaluator)
        return plain(self, args, kwargs);

    busy = 1;
    PyObject *ended = tell(Py_NewRef(entry), args, kwargs), *result = NULL;
    Py_DECREF(entry);
    busy = was_busy || (outermost_only && ended != Py_None);
    if (ended) result = plain(self, args, kwargs);
    if (result && ended != Py_None) {
        busy = 1;
        PyObject *told = PyObject_CallFunctionObjArgs(ended, result, NULL);
        if (!told) Py_CLEAR(result); /* A listener raises only an interrupt. */
        Py_XDECREF(told);
    }
    busy = was_busy;
    Py_XDECREF(ended);
    return result;
}

/* A method of a C class would otherwise be bound as a new function, which is not diverted. */
static PyObject *bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(owner))
{
    if (!instance || instance == Py_None) return Py_NewRef(self);
    return PyObject_CallFunctionObjArgs(method_type, self, instance, NULL);
}

static PyObject *subclass(PyObject *Py_UNUSED(module), PyObject *base)
{
    int binds = PyType_GetSlot((PyTypeObject *)base, Py_tp_descr_get) != NULL;
    PyType_Slot slots[] = {{Py_tp_call, call}, {binds ? Py_tp_descr_get : 0, bind}, {0, NULL}};
    PyType_Spec spec = {.name = "builtins.function", .flags = Py_TPFLAGS_DEFAULT, .slots = slots};
    return PyType_FromSpecWithBases(&spec, base);
}

static PyObject *set_class(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *function;
    PyTypeObject *type;
    if (!PyArg_ParseTuple(args, "OO!", &function, &PyType_Type, &type)) return NULL;
    Py_SET_TYPE(function, type); /* The caller keeps both classes and the function alive. */
    Py_RETURN_NONE;
}

static PyObject *set_flags(PyObject *Py_UNUSED(module), PyObject *args)
{
    char *type;
    unsigned long flags;
    if (!PyArg_ParseTuple(args, "O!k", &PyType_Type, &type, &flags)) return NULL;
    for (PyMemberDef *each = PyType_GetSlot(&PyType_Type, Py_tp_members); each->name; each++)
        if (!strcmp(each->name, "__flags__")) *(unsigned long *)(type + each->offset) = flags;
    Py_RETURN_NONE;
}

/* NumPy's own ways to say where an array's data is take a hundred times as long. */
static PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *array)
{
    return PyLong_FromVoidPtr(((struct { PyObject_HEAD void *data; } *)array)->data);
}

/* What to say if a write to one of the latest read-only imports kills the process. */
#define SPANS 256
static struct { size_t start, stop; int descriptor; char text[1024]; } spans[SPANS];
static size_t spans_added;
static struct sigaction earlier_action;

static void on_fault(int number, siginfo_t *info, void *Py_UNUSED(context))
{
    size_t address = (size_t)info->si_addr;
    for (size_t age = 1; age <= SPANS && info->si_code == SEGV_ACCERR; age++) {
        size_t at = (spans_added - age) % SPANS;
        if (spans[at].start <= address && address < spans[at].stop &&
            write(spans[at].descriptor, spans[at].text, strlen(spans[at].text)))
            break;
    }
    sigaction(number, &earlier_action, NULL); /* On return the write faults again. */
    if (info->si_code <= 0) raise(number);    /* But a signal that was sent does not recur. */
}

static PyObject *say_on_fault(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long start, stop;
    int descriptor;
    const char *text;
    if (!PyArg_ParseTuple(args, "KKiy", &start, &stop, &descriptor, &text)) return NULL;
    if (!spans_added) {
        struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        sigaction(SIGSEGV, &action, &earlier_action);
    }
    size_t at = spans_added++ % SPANS;
    spans[at].start = start, spans[at].stop = stop, spans[at].descriptor = descriptor;
    snprintf(spans[at].text, sizeof spans[at].text, "%s", text);
    Py_RETURN_NONE;
}

static void fail(void) { exit(1); }

static PyObject *fail_at_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    Py_AtExit(fail);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"subclass", subclass, METH_O, NULL},
    {"set_class", set_class, METH_VARARGS, NULL},
    {"set_flags", set_flags, METH_VARARGS, NULL},
    {"address_of", address_of, METH_O, NULL},
    {"say_on_fault", say_on_fault, METH_VARARGS, NULL},
    {"fail_at_exit", fail_at_exit, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static int exec_module(PyObject *module)
{
    evaluator_of = dlsym(RTLD_DEFAULT, "_PyInterpreterState_GetEvalFrameFunc");
    usual_evaluator = evaluator();
    PyObject *types = PyImport_ImportModule("types");
    if (!types) return -1;
    method_type = PyObject_GetAttrString(types, "MethodType");
    Py_DECREF(types);
    if (!method_type || (!listeners && !(listeners = PyDict_New()))) return -1;
    return PyModule_AddObjectRef(module, "listeners", listeners);
}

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
