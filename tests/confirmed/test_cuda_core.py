import ctypes

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, simulated, unpublished
from .raw import Producer, edited

core, utils = pytest.importorskip("cuda.core"), pytest.importorskip("cuda.core.utils")


@unpublished("cuda-core", "protocol.import.major-version", "crash")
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
