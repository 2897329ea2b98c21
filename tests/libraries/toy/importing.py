"""Import, in small stages that a variant can replace."""

import ctypes
import threading
from types import SimpleNamespace

import numpy as np

from toy import abi, exporting
from toy.arrays import Array

DELETER = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
_releasing = {}


class Owner:
    """Calls the deleter when the last array over the tensor is gone."""

    def __init__(self, managed, deleter):
        self.managed, self.deleter = managed, deleter

    def __del__(self):
        release(self.managed, self.deleter)


def release(managed, deleter, queues=_releasing, call=DELETER, thread=threading.get_ident):
    """One at a time, so that a chain of imports does not recurse. The defaults outlive exit."""
    queue = queues.setdefault(thread(), [])
    queue.append((managed, deleter))
    if len(queue) == 1:
        while queue:
            managed, deleter = queue[0]
            if deleter:
                call(deleter)(managed)
            del queue[0]


def from_dlpack(x, device, copy):
    if device and x.__dlpack_device__()[0] != 1:
        return build(unpack(*consume(download(x, copy))))
    check_device(x.__dlpack_device__()[0])
    array = build(unpack(*consume(request(x))))
    return finish(array, copy)


def check_device(kind):
    if kind != 1:
        raise BufferError("only the CPU")


def request(x):
    try:
        return x.__dlpack__(max_version=(1, 3))
    except TypeError:
        return x.__dlpack__()


def download(x, copy):
    return x.__dlpack__(max_version=(1, 3), dl_device=(1, 0), copy=copy)


def consume(capsule):
    name = abi.capsule_name(capsule)
    if name not in abi.USED:
        raise ValueError("the capsule was already consumed")
    managed = abi.capsule_pointer(capsule, name)
    abi.rename(capsule, abi.USED[name])
    return managed, name.endswith(b"versioned")


def check_version(major, minor):
    if major != 1:
        raise BufferError("unknown major version")


def check_shape(tensor):
    ndim, shape = *abi.words(tensor + 16, 1, "i"), *abi.words(tensor + 24, 1)
    if ndim < 0 or (ndim and not shape):
        raise BufferError("no shape")


def unpack(managed, versioned):
    owner = Owner(managed, *abi.words(managed + (16 if versioned else 56), 1, "Q"))
    if versioned:
        check_version(*abi.words(managed, 2, "I"))
    check_shape(managed + 32 * versioned)
    t = abi.read_tensor(managed + 32 * versioned)
    t.owner, t.flags = owner, abi.words(managed + 24, 1)[0] if versioned else 0
    return t


def dtype_of(t):
    for name, (code, bits, _) in abi.DTYPES.items():
        if (code, bits, 1) == (t.code, t.bits, t.lanes) and bits >= 8:
            return name
    raise BufferError("unknown dtype")


def nibbles(t):
    count, start = t.shape[0], t.data + t.byte_offset
    if t.flags & abi.IS_PADDED:
        return np.array(abi.words(start, count, "B"), "uint8")
    pairs = [(byte & 15, byte >> 4) for byte in abi.words(start, (count + 1) // 2, "B")]
    return np.array(pairs, "uint8").ravel()[:count]


def build(t):
    check_device(t.device)
    if t.lanes > 1 and t.ndim == 1:  # A vector of vectors is a matrix.
        t.strides = t.strides and (t.strides[0] * t.lanes, 1)
        t.shape, t.lanes = (*t.shape, t.lanes), 1
    if (t.code, t.bits, t.lanes, t.ndim) == (17, 4, 1, 1) and t.strides in (None, (1,)):
        return Array(nibbles(t), "float4_e2m1fn")
    name = dtype_of(t)
    stored = np.dtype(abi.DTYPES[name][2])
    if 0 in t.shape:
        return Array(np.empty(t.shape, stored), name)
    interface = {
        "version": 3,
        "typestr": stored.str,
        "shape": t.shape,
        "strides": t.strides and tuple(stride * stored.itemsize for stride in t.strides),
        "data": (t.data + t.byte_offset, bool(t.flags & abi.READ_ONLY)),
    }
    return Array(np.asarray(SimpleNamespace(__array_interface__=interface, owner=t.owner)), name)


def finish(array, copy):
    return array.view(np.array) if copy else array


def asarray(x, copy):
    if not hasattr(x, "__array_interface__"):
        if hasattr(x, "__array_struct__"):
            return finish(Array(from_struct(x)), copy)
        if hasattr(x, "__array__"):
            return finish(Array(from_method(x)), copy)
        return finish(Array(from_buffer(x)), copy)
    array = finish(Array(np.asarray(Holder(x, entries_of(x)))), copy)
    set_mask(array, x.__array_interface__.get("mask"))
    return array


def entries_of(x):
    entries = x.__array_interface__
    if not {"shape", "typestr"} <= entries.keys():
        raise ValueError("the interface lacks an entry")
    return {**entries, "data": entries.get("data") or memoryview(x)}


def from_struct(x):
    return np.asarray(x)


def convert(x, fresh, kind, mutable):
    array = asarray(x, None)
    array.data = exporting.converted(array.data, fresh, kind, mutable)
    array.dtype = array.data.dtype.name
    return array


def set_mask(array, mask):
    if mask is not None:
        array.mask = np.array(mask)


def from_method(x):
    given = x.__array__()
    return np.asarray(Holder(given, given.__array_interface__))


def gathered(view):
    return np.frombuffer(bytearray(view.tobytes()), view.format).reshape(view.shape)


def from_buffer(x):
    view = memoryview(x)
    if view.suboffsets:
        return gathered(view)
    return np.asarray(Holder(view, np.asarray(view).__array_interface__))


class Holder:
    """Keeps an exporter alive. As a Python object, it is freed without deep recursion."""

    def __init__(self, exporter, interface):
        self.exporter, self.__array_interface__ = exporter, interface
