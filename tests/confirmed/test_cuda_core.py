import ctypes
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows, simulated
from .raw import Producer, edited, name_of
from .streams import Interface, use_device

core, utils = pytest.importorskip("cuda.core"), pytest.importorskip("cuda.core.utils")


@shows("cuda-core", "protocol.import.major-version", "crash")
@seen_in(core, "1.3.1")
@simulated
def test_a_capsule_of_a_later_major_version_is_read_as_if_it_were_the_first():
    def shape_of(**fields):
        capsule = edited(np.ones(2).__dlpack__(max_version=(1, 0)), **fields)
        return utils.StridedMemoryView.from_dlpack(Producer(capsule), stream_ptr=-1).shape

    # Such a version may lay the tensor out in another way, so that `shape` is no pointer.
    number = ctypes.cast(8, ctypes.POINTER(ctypes.c_int64))
    assert shape_of(major=2) == (2,)
    assert fate(lambda: shape_of(major=2, shape=number)) == "SIGSEGV"


def view_of(x):
    return utils.StridedMemoryView.from_dlpack(x, stream_ptr=-1)


@shows("cuda-core", "ownership.pair.round-trip-chain", "crash")
@seen_in(core, "1.3.1")
@simulated
def test_a_long_chain_of_views_overflows_the_usual_stack():
    def release(hops):
        last = [np.ones(2)]
        for _ in range(hops):
            last[0] = view_of(last[0])
        threading.stack_size(8 * 2**20)
        (thread := threading.Thread(target=last.clear)).start()
        thread.join()

    assert (fate(lambda: release(100)), fate(lambda: release(300_000))) == ("returned", "SIGSEGV")


@shows("cuda-core", "ownership.export.after-shutdown", "crash")
@seen_in(core, "1.3.1")
@simulated
def test_a_deleter_that_runs_after_the_interpreter_has_gone_crashes():
    def status(array):
        program = f"""if True:
            import ctypes as ct, numpy as np
            from {__name__} import view_of
            from {__package__}.raw import opened
            managed = opened({array}.__dlpack__(max_version=(1, 0)))
            ct.pythonapi.PyCapsule_SetName(ct.py_object(managed.capsule), b"used")
            ct.CDLL(None)["__cxa_atexit"](ct.c_void_p(managed.deleter), ct.byref(managed), None)
        """
        folder = Path(__file__).parent.parent
        return subprocess.run([sys.executable, "-c", program], cwd=folder).returncode

    assert (status("np.ones(2)"), status("view_of(np.ones(2))")) == (0, -11)


@shows("cuda-core", "writability.import.re-export", "flag-lost")
@seen_in(core, "1.3.1")
@simulated
def test_a_read_only_view_leaves_in_a_capsule_that_cannot_say_so():
    values = np.ones(2)
    values.flags.writeable = False
    assert view_of(values).readonly
    assert name_of(view_of(values).__dlpack__()) == b"dltensor"


@shows("cuda-core", "dtype.import.unknown", "misread")
@seen_in(core, "1.3.1")
@simulated
def test_a_bfloat_of_32_bits_is_read_as_one_of_16():
    capsule = edited(np.ones(2, "float32").__dlpack__(max_version=(1, 0)), code=4)
    assert view_of(Producer(capsule)).dtype.name == "bfloat16"


@shows("cuda-core", "layout.import.compact", "refused")
@seen_in(core, "1.3.1")
@simulated
def test_version_2_of_the_interface_is_refused():
    use_device(0)
    offer = Interface(stream=1)
    offer.__cuda_array_interface__["version"] = 2
    with pytest.raises(BufferError, match="v3 or above"):
        utils.StridedMemoryView.from_cuda_array_interface(offer, stream_ptr=1)
