import ctypes

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows
from .raw import OPENCL, edited, placed

tf = pytest.importorskip("tensorflow")
from_dlpack = tf.experimental.dlpack.from_dlpack


@shows("tensorflow", "layout.import.misaligned", "crash")
@seen_in(tf, "2.22.0", "2.22.1")
def test_memory_that_is_not_aligned_to_64_bytes_aborts_a_computation(capfd):
    at_64, at_16 = (placed(np.ones(2, "float32"), past) for past in (64, 16))
    assert fate(lambda: from_dlpack(at_64.__dlpack__()) + 1) == "returned"
    assert fate(lambda: from_dlpack(at_16.__dlpack__()) + 1) == "SIGABRT"
    assert "IsAligned" in capfd.readouterr().err


@shows("tensorflow", "layout.import.misaligned", "crash")
@seen_in(tf, "2.22.0", "2.22.1")
def test_an_ordinary_large_array_aborts_a_computation():
    """glibc's malloc maps a block of this size afresh, and starts it 16 bytes past a page."""
    values = np.zeros(2**24, "float32")
    assert fate(lambda: tf.constant(values) + 1) == "returned"
    assert fate(lambda: from_dlpack(values.__dlpack__()) + 1) == "SIGABRT"


@shows("tensorflow", "layout.import.high-rank", "crash")
@seen_in(tf, "2.22.0", "2.22.1")
def test_rank_255_aborts():
    """DLPack sets no limit on the rank, and asks for none to be supported. NumPy stops at 64."""
    ones = (ctypes.c_int64 * 255)(*[1] * 255)

    def of_rank(rank):
        return edited(placed([1.0]).__dlpack__(), ndim=rank, shape=ones, strides=ones)

    assert fate(lambda: from_dlpack(of_rank(254))) == "returned"
    assert fate(lambda: from_dlpack(of_rank(255))) == "SIGABRT"


@shows("tensorflow", "protocol.export.buffer-error", "crash")
@seen_in(tf, "2.22.0", "2.22.1")
def test_exporting_strings_aborts():
    assert fate(lambda: tf.constant([1]).__dlpack__()) == "returned"
    assert fate(lambda: tf.constant(["a"]).__dlpack__()) == "SIGABRT"


@shows("tensorflow", "dtype.import.unknown", "lanes-ignored")
@seen_in(tf, "2.22.0", "2.22.1")
def test_two_elements_of_two_lanes_become_two_scalars():
    values = placed(np.array([1, 2, 3, 4], "float32"))
    assert from_dlpack(edited(values[:2].__dlpack__(), lanes=2)).numpy().tolist() == [1, 2]


@shows("tensorflow", "protocol.export.keywords", "refused:dl_device=own")
@shows("tensorflow", "protocol.export.dl-device", "other-exception")
@seen_in(tf, "2.22.0", "2.22.1")
def test_any_dl_device_raises_runtime_error():
    tensor = tf.ones(2)
    for device in tensor.__dlpack_device__(), OPENCL:
        with pytest.raises(RuntimeError, match="non-None dl_device"):
            tensor.__dlpack__(dl_device=device)


@seen_in(tf, "2.22.0")
def test_a_true_byte_of_255_is_still_true_when_negated():
    imported = tf.convert_to_tensor(np.array([255, 0], "uint8").view(bool))
    assert tf.logical_not(imported).numpy().tolist() == [True, True]


@seen_in(tf, "2.22.0")
def test_bools_that_are_not_aligned_to_64_bytes_abort_a_computation():
    at_64, at_16 = (placed(np.zeros(40, bool), past) for past in (64, 16))
    assert fate(lambda: tf.logical_not(from_dlpack(at_64.__dlpack__()))) == "returned"
    assert fate(lambda: tf.logical_not(from_dlpack(at_16.__dlpack__()))) == "SIGABRT"
