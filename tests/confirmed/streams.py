"""The few calls of the CUDA driver that it takes to leave a write pending."""

import ctypes as ct
import os

import numpy as np

ON_GPU = "CONFIRMED_ON_GPU" in os.environ


def call(name, *arguments):
    pointers = (ct.c_void_p(each) if isinstance(each, int) else each for each in arguments)
    assert ct.CDLL("libcuda.so.1")[name](*pointers) == 0, name


def made(name, *arguments):
    result = ct.c_void_p()
    call(name, ct.byref(result), *arguments)
    return result.value or 0


def use_device(index):
    call("cuInit", 0)
    call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", index))


def hold(stream):
    """Keep a stream busy for a second. The simulation runs nothing before it must anyway."""
    if ON_GPU:
        call("cuLaunchHostFunc", stream, ct.CDLL(None).sleep, 1)


def read(address, stream):
    """The integer at `address`, as work on `stream` sees it."""
    value = np.zeros(1, "int32")
    call("cuMemcpyDtoHAsync_v2", value.ctypes.data, address, 4, stream)
    return value[0]


class Interface:
    """One integer on the device, which is 0 until the write of 1 on `stream` has run."""

    def __init__(self, stream, typestr="<i4"):
        address = made("cuMemAlloc_v2", 4)
        call("cuMemsetD32_v2", address, 0, 1)
        call("cuCtxSynchronize")
        hold(stream)
        call("cuMemsetD32Async", address, 1, 1, stream)
        entries = {"version": 3, "shape": (1,), "typestr": typestr, "stream": stream}
        self.__cuda_array_interface__ = {**entries, "data": (address, False)}
