import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows
from .raw import CPU, OPENCL, opened


def release(holding_the_gil):
    managed = opened(np.ones(2).__dlpack__())
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(managed.capsule), b"used_dltensor")
    prototype = ctypes.PYFUNCTYPE if holding_the_gil else ctypes.CFUNCTYPE
    prototype(None, ctypes.c_void_p)(managed.deleter)(ctypes.addressof(managed))


@shows("numpy", "ownership.export.foreign-thread", "crash")
@seen_in(np, "1.23.4")
def test_the_deleter_frees_python_memory_without_the_gil():
    """Only Python's debug allocator, which `-X dev` selects, makes this a certain abort."""

    def run(call):
        command = [sys.executable, "-X", "dev", "-c", f"from {__name__} import release; {call}"]
        return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)

    assert run("release(holding_the_gil=True)").returncode == 0
    died = run("release(holding_the_gil=False)")
    assert died.returncode < 0
    assert b"without holding the GIL" in died.stderr


@shows("numpy", "protocol.export.keywords", "refused:max_version")
@seen_in(np, "1.23.4", "1.26.4")
def test_the_export_has_the_signature_from_before_2023():
    for name, value in ("copy", None), ("dl_device", CPU), ("max_version", None):
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
            np.ones(2).__dlpack__(**{name: value})


@shows("numpy", "protocol.export.dl-device", "other-exception")
@seen_in(np, "2.2.4")
def test_another_device_raises_value_error_and_not_buffer_error():
    with pytest.raises(ValueError, match="unsupported device"):
        np.ones(2).__dlpack__(dl_device=OPENCL)


@seen_in(np, "2.4.6")
def test_a_masked_array_is_exported_without_its_mask():
    masked = np.ma.masked_equal([4, -1000], -1000)
    assert np.from_dlpack(masked).tolist() == memoryview(masked).tolist() == [4, -1000]


@shows("numpy", "ownership.export.references", "lost-reference")
@seen_in(np, "2.1.3", "2.2.4")
def test_a_copy_by_the_array_method_loses_a_reference_to_the_dtype():
    def copy_often(copy):
        swapped = np.ones(3, ">f4")
        for _ in range(1000):
            swapped.__array__(copy=copy)
            swapped.tolist()
            _other = np.dtype([("field", "int8")])  # It takes the place of a freed dtype.

    values = np.ones(3, "float32")
    before = sys.getrefcount(values.dtype)
    values.__array__(copy=True)
    after = sys.getrefcount(values.dtype)
    assert after == before - 1
    assert fate(lambda: copy_often(None)) == "returned"
    assert fate(lambda: copy_often(True)) == "SIGSEGV"
