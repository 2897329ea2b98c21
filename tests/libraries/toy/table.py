"""What the entries of the C exchange table do."""

import ctypes
import sys

import numpy as np
import toy_native

from toy import abi, exporting, importing
from toy.arrays import Array


def export(x, out):
    managed, _ = importing.consume(exporting.dlpack(x, None, (1, 3), None, None))
    abi.store(out, managed)


def adopt(managed, out):
    array = importing.build(importing.unpack(managed, True))
    abi.incref(array)
    abi.store(out, id(array))


def borrow(x, out):
    x.borrowed = exporting.describe(x, False)
    ctypes.memmove(out, abi.tensor_bytes(x.borrowed), abi.TENSOR.size)


def stream(out):
    abi.store(out, None)


def allocate(prototype, out, context, set_error):
    t = abi.read_tensor(prototype)
    try:
        importing.check_device(t.device)
        name = importing.dtype_of(t)
    except BufferError as error:
        report(set_error, context, error)
        return -1
    return export(Array(np.empty(t.shape, abi.DTYPES[name][2]), name), out)


def report(set_error, context, error):
    signature = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)
    signature(set_error)(context, b"BufferError", str(error).encode())


Array.__dlpack_c_exchange_api__ = toy_native.table(sys.modules[__name__])
