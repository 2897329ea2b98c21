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

/* For each diverted function: (listener, ignored types, arguments to look at, is outermost only). */
static PyObject *listeners;
static PyObject *method_type;
/* Whether this thread is in a listener, or in a call whose end a listener waits for. */
static _Thread_local int busy;
static void *(*evaluator_of)(PyInterpreterState *);
static void *usual_evaluator;

/* A compiler that has taken over the evaluation of frames would compile the listener too. */
static void *evaluator(void) { return evaluator_of ? evaluator_of(PyInterpreterState_Get()) : NULL; }

static int is_ignored(PyObject *entry, PyObject *args, PyObject *kwargs)
{
    Py_ssize_t given = PyTuple_Size(args), wanted = PyLong_AsSsize_t(PyTuple_GetItem(entry, 2));
    if (given < wanted && kwargs && PyDict_Size(kwargs)) return 0;
    for (Py_ssize_t at = 0; at < given && at < wanted; at++) {
        PyObject *type = (PyObject *)Py_TYPE(PyTuple_GetItem(args, at));
        int found = PySet_Contains(PyTuple_GetItem(entry, 1), type);
        if (found < 0) PyErr_Clear(); /* A class may be unhashable. */
        if (found != 1) return 0;
    }
    return 1;
}

static PyObject *call(PyObject *self, PyObject *args, PyObject *kwargs)
{
    ternaryfunc plain = PyType_GetSlot(PyType_GetSlot(Py_TYPE(self), Py_tp_base), Py_tp_call);
    PyObject *entry = PyDict_GetItem(listeners, self);
    int was_busy = busy, outermost_only = entry && PyTuple_GetItem(entry, 3) == Py_True;
    if (!entry || (outermost_only && busy) || is_ignored(entry, args, kwargs) ||
        evaluator() != usual_evaluator)
        return plain(self, args, kwargs);

    PyObject *listener = Py_NewRef(PyTuple_GetItem(entry, 0)), *result = NULL;
    busy = 1;
    PyObject *ended = PyObject_CallFunctionObjArgs(listener, args, kwargs, NULL);
    Py_DECREF(listener);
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
