"""The C structs of dlpack.h and of the buffer protocol, and the capsule functions."""

from __future__ import annotations

import ctypes as ct
from typing import Any

libc = ct.CDLL(None)


class DLTensor(ct.Structure):
    """The struct of that name in dlpack.h."""

    _fields_ = (
        ("data", ct.c_void_p),
        ("device", ct.c_int32 * 2),
        ("ndim", ct.c_int32),
        ("code", ct.c_uint8),
        ("bits", ct.c_uint8),
        ("lanes", ct.c_uint16),
        ("shape", ct.POINTER(ct.c_int64)),
        ("strides", ct.POINTER(ct.c_int64)),
        ("byte_offset", ct.c_uint64),
    )


class Legacy(ct.Structure):
    """The struct DLManagedTensor."""

    _fields_ = (("dl_tensor", DLTensor), ("manager_ctx", ct.c_void_p), ("deleter", ct.c_void_p))


class Versioned(ct.Structure):
    """The struct DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ct.c_uint32 * 2),
        ("manager_ctx", ct.c_void_p),
        ("deleter", ct.c_void_p),
        ("flags", ct.c_uint64),
        ("dl_tensor", DLTensor),
    )


class PyBuffer(ct.Structure):
    """The struct Py_buffer."""

    _fields_ = (
        ("buf", ct.c_void_p),
        ("obj", ct.c_void_p),
        ("len", ct.c_ssize_t),
        ("itemsize", ct.c_ssize_t),
        ("readonly", ct.c_int),
        ("ndim", ct.c_int),
        ("format", ct.c_char_p),
        ("shape", ct.POINTER(ct.c_int64)),
        ("strides", ct.POINTER(ct.c_int64)),
        ("suboffsets", ct.c_void_p),
        ("internal", ct.c_void_p),
    )


Managed = Legacy | Versioned

IS_COPIED = 2
IS_PADDED = 4

# Private prototypes: frameworks set `argtypes` on the shared ones in `ct.pythonapi`.
capsule_name = ct.PYFUNCTYPE(ct.c_char_p, ct.py_object)(("PyCapsule_GetName", ct.pythonapi))
capsule_pointer = ct.PYFUNCTYPE(ct.c_void_p, ct.py_object, ct.c_char_p)(
    ("PyCapsule_GetPointer", ct.pythonapi)
)
new_capsule = ct.PYFUNCTYPE(ct.py_object, ct.c_void_p, ct.c_char_p, ct.c_void_p)(
    ("PyCapsule_New", ct.pythonapi)
)


#: ctypes would build these anew after every collection.
_ARRAY_TYPES = [ct.c_int64 * rank for rank in range(8)]


def int64s(values: Any) -> Any:
    """Make a C array of these values. None stays NULL."""
    return None if values is None else (ct.c_int64 * len(values))(*values)
