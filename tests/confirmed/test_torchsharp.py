"""TorchSharp through pythonnet, from the folder that DLCONFORM_TORCHSHARP names."""

import ctypes
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows, unpublished
from .raw import placed

pythonnet, torch = pytest.importorskip("pythonnet"), pytest.importorskip("torch")
ASSEMBLY = Path(os.environ.get("DLCONFORM_TORCHSHARP", ""), "TorchSharp.dll")
if not ASSEMBLY.is_file():
    pytest.skip("needs DLCONFORM_TORCHSHARP", allow_module_level=True)

# The runtime cannot be forked, so the version is read without starting it.
VERSION = re.search(rb"(\d+\.\d+\.\d+[-\w]*)\+[0-9a-f]{7}", ASSEMBLY.read_bytes())[1].decode()
sharp = SimpleNamespace(__name__="TorchSharp", __version__=VERSION)


def shared(tensor):
    """A TorchSharp tensor with a reference of its own to the memory of a Python tensor."""
    pythonnet.load("coreclr")
    __import__("clr").AddReference(str(ASSEMBLY))
    from System import IntPtr
    from TorchSharp import torch as theirs

    handle = ctypes.c_void_p(tensor._cdata)
    borrowed = theirs.Tensor.UnsafeCreateTensor(IntPtr(ctypes.addressof(handle)))
    alias = borrowed.alias()
    borrowed.DecoupleFromNativeHandle()
    return alias


@shows("torchsharp", "layout.import.misaligned", "crash")
@shows("torchsharp-scope", "layout.import.misaligned", "crash")
@shows("torchsharp-finalizer", "layout.import.misaligned", "crash")
@seen_in(sharp, "0.107.0-dev")
def test_complex_data_that_numpy_calls_aligned_kills_the_process():
    """This is libtorch's own fault, which PyTorch has too."""
    at_16, at_8 = (placed(np.ones(67, "complex128"), past) for past in (16, 8))
    assert fate(lambda: shared(torch.from_numpy(at_16)).clone()) == "returned"
    assert fate(lambda: shared(torch.from_numpy(at_8)).clone()) in ("SIGSEGV", "SIGABRT")


@shows("torchsharp", "ownership.export.storage-stable", "freed:dispose")
@seen_in(sharp, "0.107.0-dev")
def test_dispose_frees_the_memory_behind_a_pointer_unless_the_storage_is_kept():
    def first_after_dispose(keep_storage):
        tensor = shared(torch.ones(1024)).clone()
        from System import GC, Single

        storage = tensor.storage[Single]()
        first = ctypes.c_float.from_address(storage.data_ptr().ToInt64())
        tensor.Dispose()
        if not keep_storage:
            del storage
            finalizer = __import__("Python.Runtime").Runtime.Finalizer
            finalizer.Instance.Collect()
        GC.Collect()
        GC.WaitForPendingFinalizers()
        return first.value

    ctypes.CDLL(None).mallopt(-6, 0xA5)  # Freed memory is then overwritten.
    assert first_after_dispose(keep_storage=True) == 1
    assert first_after_dispose(keep_storage=False) != 1


@unpublished
@seen_in(sharp, "0.107.0-dev")
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_read_only_array_can_be_written():
    """It is `torch.from_numpy` that drops the flag."""
    values = np.ones(2, "float32")
    values.flags.writeable = False
    shared(torch.from_numpy(values)).neg_()
    assert values.tolist() == [-1, -1]


@unpublished
@seen_in(sharp, "0.107.0-dev")
def test_python_hangs_at_exit_unless_a_tensor_over_its_memory_is_disposed():
    """pythonnet holds the GIL while it waits for the finaliser, which needs it."""

    def status(ending):
        program = (
            f"import gc, signal, torch; from {__name__} import shared; "
            f"x = shared(torch.ones(2)); {ending}; gc.freeze(); signal.alarm(15)"
        )
        folder = Path(__file__).parent.parent
        return subprocess.run([sys.executable, "-c", program], cwd=folder).returncode

    assert (status("x.Dispose()"), status("pass")) == (0, -signal.SIGALRM)
