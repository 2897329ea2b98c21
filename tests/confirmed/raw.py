"""The C side of DLPack and of the buffer protocol, for faults that Python cannot otherwise see.

No capsule is built here. A test takes a real one, usually NumPy's, and reads or changes a field.
"""

import ctypes as ct

import numpy as np

CPU, CUDA, OPENCL = (1, 0), (2, 0), (4, 0)
IS_COPIED = 2
BUFFER_REQUESTS = {
    "SIMPLE": 0x00,
    "WRITABLE": 0x01,
    "ND": 0x08,
    "C_CONTIGUOUS": 0x38,
    "F_CONTIGUOUS": 0x58,
    "ANY_CONTIGUOUS": 0x98,
}


class Tensor(ct.Structure):
    _fields_ = (
        ("data", ct.c_void_p),
        ("device_type", ct.c_int32),
        ("device_id", ct.c_int32),
        ("ndim", ct.c_int32),
        ("code", ct.c_uint8),
        ("bits", ct.c_uint8),
        ("lanes", ct.c_uint16),
        ("shape", ct.POINTER(ct.c_int64)),
        ("strides", ct.POINTER(ct.c_int64)),
        ("byte_offset", ct.c_uint64),
    )


class Legacy(ct.Structure):
    _anonymous_ = ("tensor",)
    _fields_ = (("tensor", Tensor), ("context", ct.c_void_p), ("deleter", ct.c_void_p))


class Versioned(ct.Structure):
    _anonymous_ = ("tensor",)
    _fields_ = (
        ("major", ct.c_uint32),
        ("minor", ct.c_uint32),
        ("context", ct.c_void_p),
        ("deleter", ct.c_void_p),
        ("flags", ct.c_uint64),
        ("tensor", Tensor),
    )


class Buffer(ct.Structure):
    _fields_ = (
        ("buf", ct.c_void_p),
        ("obj", ct.c_void_p),
        ("len", ct.c_ssize_t),
        ("itemsize", ct.c_ssize_t),
        ("readonly", ct.c_int),
        ("ndim", ct.c_int),
        ("format", ct.c_char_p),
        ("shape", ct.POINTER(ct.c_ssize_t)),
        ("strides", ct.POINTER(ct.c_ssize_t)),
        ("suboffsets", ct.c_void_p),
        ("internal", ct.c_void_p),
    )


def _c_api(name, result, *parameters):
    return ct.PYFUNCTYPE(result, ct.py_object, *parameters)((name, ct.pythonapi))


name_of = _c_api("PyCapsule_GetName", ct.c_char_p)
_pointer_in = _c_api("PyCapsule_GetPointer", ct.c_void_p, ct.c_char_p)
_get_buffer = _c_api("PyObject_GetBuffer", ct.c_int, ct.POINTER(Buffer), ct.c_int)


def opened(capsule):
    """The managed tensor in a capsule, in place and with the fields of its `DLTensor`."""
    name = name_of(capsule)
    layout = Versioned if name.endswith(b"versioned") else Legacy
    managed = layout.from_address(_pointer_in(capsule, name))
    managed.capsule = capsule  # The capsule frees the struct when it goes.
    return managed


def edited(capsule, **fields):
    """The capsule, with these fields changed."""
    managed = opened(capsule)
    for field, value in fields.items():
        getattr(managed, field)  # ctypes would silently accept a misspelt name.
        setattr(managed, field, value)
    return capsule


def tail_by_offset(values, **keywords):
    """A capsule of the vector's `[1:]` whose `byte_offset`, not its pointer, skips an element."""
    return edited(values[:-1].__dlpack__(**keywords), byte_offset=values.itemsize)


class Producer:
    """Hands over one capsule of host memory, to a consumer that takes only objects."""

    def __init__(self, capsule):
        self.capsule = capsule

    def __dlpack__(self, **keywords):
        return self.capsule

    def __dlpack_device__(self):
        return CPU


def buffer_of(exporter, request):
    """What a C consumer gets for `PyBUF_<request>`. The buffer is never released."""
    view = Buffer()
    _get_buffer(exporter, view, BUFFER_REQUESTS[request])
    return view


def placed(values, past=0):
    """A copy of `values` that starts `past` bytes after a 256-byte boundary."""
    values = np.asarray(values)
    memory = np.zeros(values.nbytes + 256 + past, "uint8")
    copy = np.ndarray(values.shape, values.dtype, memory, -memory.ctypes.data % 256 + past)
    copy[...] = values
    return copy
