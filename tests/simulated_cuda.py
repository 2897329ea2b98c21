"""Calls the simulated CUDA library from tests, each in a process of its own."""

import ctypes
import functools
import multiprocessing
import os
import signal
from ctypes import byref, c_char_p, c_uint32, c_uint64
from unittest import mock

import pytest

from dlconform.simulation import build

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_CONTEXT = 1, 2, 3, 201
INVALID_HANDLE, NOT_READY, NOT_SUPPORTED = 400, 600, 801
LEGACY, PER_THREAD = 1, 2
TO_DEVICE, TO_HOST, ON_DEVICE = 1, 2, 3


class Cuda:
    """`cuda.cuInit(0)` must succeed, and `cuda.status("cuInit", 0)` says how it went."""

    def __init__(self, path):
        self.library = ctypes.CDLL(path)
        self.library.dlconform_sim_missing.restype = c_char_p
        self.library.dlconform_sim_trace.restype = c_char_p
        self.reset = self.library.dlconform_sim_reset

    def status(self, name, *arguments):
        return self.library[name](*(c_uint64(a) if isinstance(a, int) else a for a in arguments))

    def __getattr__(self, name):
        def call(*arguments):
            status = self.status(name, *arguments)
            assert status == 0, f"{name} gave {status}"

        return call

    def result(self, name, *arguments):
        value = c_uint64()
        getattr(self, name)(byref(value), *arguments)
        return value.value

    def start(self):
        self.cuInit(0)
        self.cuCtxSetCurrent(self.result("cuDevicePrimaryCtxRetain", 0))

    def missing(self):
        name = self.library.dlconform_sim_missing()
        return name and name.decode()

    def trace(self):
        rows = [
            line.split("\t") for line in self.library.dlconform_sim_trace().decode().split("\n")
        ]
        return [(kind, name, *map(int, numbers)) for kind, name, *numbers in rows[:-1]]

    def stream(self, blocking=False):
        return self.result("cuStreamCreate", 0 if blocking else 1)

    def event(self, stream):
        event = self.result("cuEventCreate", 0)
        self.cuEventRecord(event, stream)
        return event

    def device(self, size=4):
        return self.result("cuMemAlloc_v2", size)

    def pinned(self, size=4):
        return self.result("cuMemHostAlloc", size, 0)

    def write(self, address, value, stream):
        self.cuMemsetD32Async(address, value, 1, stream)

    def read(self, address, stream):
        value = c_uint32()
        self.cuMemcpyAsync(byref(value), address, 4, stream)
        return value.value

    def witness(self, stream):
        """Queue a write that the host can see without waiting. It is 1 once it has run."""
        address = self.pinned()
        self.write(address, 1, stream)
        return word(address)


def word(address):
    return c_uint32.from_address(address)


def shared_cache(tmp_path_factory):
    return os.environ.get("DLCONFORM_CACHE") or str(tmp_path_factory.getbasetemp() / "cuda cache")


def simulation(tmp_path_factory):
    return built_in(shared_cache(tmp_path_factory))


@functools.cache
def built_in(cache):
    with mock.patch.dict(os.environ, DLCONFORM_CACHE=cache):
        return build.environment()


def in_child(function):
    """Run a function in a fork, and return its exit code: 0, 1 if it raised, or -signal."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def simulated(*, eager=(False,), started=True):
    """Make a test of a function that takes a `Cuda`.

    Once loaded, the library answers for libcuda.so.1, so it must stay out of pytest's process.
    """

    def decorate(function):
        @pytest.mark.parametrize("mode", ["eager" if each else "lazy" for each in eager])
        def test(tmp_path_factory, mode):
            folder = simulation(tmp_path_factory).variables["LD_LIBRARY_PATH"].split(":")[0]

            def body():
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(120)
                os.environ["DLCONFORM_SIM_EAGER"] = "1" if mode == "eager" else "0"
                os.environ.pop("CUDA_VISIBLE_DEVICES", None)
                cuda = Cuda(f"{folder}/{build.LIBRARY}")
                if started:
                    cuda.start()
                function(cuda)

            assert in_child(body) == 0, "the cause is in the captured stderr"

        return test

    return decorate


lazily = simulated()
eagerly = simulated(eager=(True,))
in_both_modes = simulated(eager=(False, True))
