import signal
import sys

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows
from .raw import CPU, OPENCL, Producer, name_of, placed, tail_by_offset

paddle = pytest.importorskip("paddle")


@shows("paddle", "layout.import.byte-offset", "wrong-values")
@seen_in(paddle, "3.3.1")
def test_byte_offset_is_ignored():
    values = np.array([1, 2, 3])
    assert np.from_dlpack(Producer(tail_by_offset(values))).tolist() == [2, 3]
    assert paddle.from_dlpack(tail_by_offset(values)).tolist() == [1, 2]


@shows("paddle", "layout.import.negative-strides", "wrong-values")
@seen_in(paddle, "3.3.1")
def test_a_reversed_array_is_read_wrong():
    """What is read is not the array's memory, so the wrong values vary."""
    values = np.array([11, 22], "float32")
    assert paddle.to_tensor(values)[::-1].numpy().tolist() == [22, 11]
    imported = paddle.from_dlpack(values[::-1])
    assert imported.shape == [2]
    assert imported.numpy().tolist() != [22, 11]


@shows("paddle", "layout.import.negative-strides", "unusable")
@seen_in(paddle, "3.3.1")
def test_a_longer_reversed_array_is_accepted_and_cannot_be_read():
    values = np.arange(3, dtype="float32")
    assert paddle.to_tensor(values)[::-1].numpy().tolist() == [2, 1, 0]
    imported = paddle.from_dlpack(values[::-1])
    with pytest.raises(MemoryError, match="Fail to alloc memory"):
        imported.numpy()


@shows("paddle", "ownership.pair.no-leak", "leak")
@seen_in(paddle, "3.3.1")
def test_each_import_leaks_the_two_objects_that_the_tensor_constructor_leaks():
    """The source is released. `paddle.Tensor()` leaks as much with no exchange at all."""

    def objects_kept(action):
        before = sys.getallocatedblocks()
        for _ in range(5000):
            action()
        return round((sys.getallocatedblocks() - before) / 5000)

    values = np.ones(2)
    tensor, references = paddle.to_tensor(values), sys.getrefcount(values)
    assert objects_kept(lambda: np.from_dlpack(tensor)) == 0
    assert objects_kept(lambda: paddle.from_dlpack(values)) == 2
    assert objects_kept(paddle.Tensor) == 2
    assert sys.getrefcount(values) == references


@shows("paddle", "protocol.export.methods", "no-device")
@shows("paddle", "protocol.export.keywords", "refused:dl_device=own")
@seen_in(paddle, "3.3.1")
def test_the_device_has_none_for_its_number_which_the_export_then_refuses():
    tensor = paddle.ones([2])
    assert tensor.__dlpack_device__() == (1, None)
    assert name_of(tensor.__dlpack__(dl_device=CPU)) == b"dltensor"
    with pytest.raises(TypeError, match="incompatible function arguments"):
        tensor.__dlpack__(dl_device=tensor.__dlpack_device__())


@shows("paddle", "protocol.export.dl-device", "other-exception")
@seen_in(paddle, "3.3.1")
def test_another_device_raises_not_implemented_error_and_not_buffer_error():
    with pytest.raises(NotImplementedError, match="Place is not supported"):
        paddle.ones([2]).__dlpack__(dl_device=OPENCL)


@seen_in(paddle, "3.3.1")
def test_uint16_is_imported_right_and_only_printed_as_bfloat16():
    imported = paddle.from_dlpack(np.array([3, 60_000], "uint16"))
    assert imported.dtype == paddle.uint16 != paddle.bfloat16
    assert imported.astype("int32").tolist() == [3, 60_000]
    assert np.from_dlpack(imported).dtype == "uint16"
    assert str(imported.dtype) == "paddle.bfloat16"


@shows("paddle", "aliasing.export.copy-false", "copied")
@shows("paddle", "aliasing.export.everyday-copies", "copied")
@seen_in(paddle, "3.3.1")
def test_the_array_method_copies_in_spite_of_copy_false():
    for tensor in (paddle.to_tensor([1.0, 2.0], stop_gradient=each) for each in (True, False)):
        assert np.asarray(tensor, copy=False).ctypes.data != tensor.data_ptr()


@shows("paddle", "layout.import.misaligned", "crash")
@seen_in(paddle, "3.3.1")
def test_complex_data_that_numpy_calls_aligned_kills_the_process():
    at_16, at_8 = (placed(np.ones(1, "complex128"), past) for past in (16, 8))
    assert at_8.flags.aligned
    assert fate(lambda: paddle.from_dlpack(at_16) + 1) == "returned"
    assert fate(lambda: paddle.from_dlpack(at_8) + 1) == "SIGSEGV"


@shows("paddle", "dtype.import.values", "wrong-dtype")
@shows("paddle", "dtype.export.code", "wrong-dtype")
@seen_in(paddle, "3.3.1")
def test_numpys_uint16_stands_for_bfloat16_in_both_directions():
    imported = paddle.to_tensor(np.array([16256], "uint16"))
    assert (imported.dtype, imported.astype("float32").tolist()) == (paddle.bfloat16, [1])
    assert np.asarray(paddle.ones([1], "bfloat16")).tolist() == [16256]


@shows("paddle", "ownership.import.independent-imports", "leak")
@seen_in(paddle, "3.3.1")
def test_of_several_live_imports_of_one_array_only_one_is_released():
    values = np.ones(3)
    before, imports = sys.getrefcount(values), [paddle.from_dlpack(values) for _ in range(5)]
    del imports
    assert sys.getrefcount(values) - before == 4


@shows("paddle", "ownership.pair.temporary", "timeout")
@seen_in(paddle, "3.3.1")
def test_dropping_an_import_of_an_import_never_returns():
    def pass_on_and_drop(times):
        signal.alarm(5)
        array = np.ones(3)
        for _ in range(times):
            array = paddle.from_dlpack(array)
        del array

    assert fate(lambda: pass_on_and_drop(1)) == "returned"
    assert fate(lambda: pass_on_and_drop(2)) == "SIGALRM"


@seen_in(paddle, "3.3.1")
def test_a_true_byte_of_255_counts_as_255():
    assert paddle.to_tensor(np.array([255, 0, 255], "uint8").view(bool)).sum().item() == 510


@shows("paddle", "dtype.import.values", "wrong-values")
@seen_in(paddle, "3.3.1")
def test_assign_turns_the_largest_integer_into_the_smallest():
    assert paddle.assign(np.array([2**63 - 1])).tolist() == [-(2**63)]


@shows("paddle", "dtype.import.values", "wrong-values")
@seen_in(paddle, "3.3.1")
def test_assign_quiets_a_signalling_nan():
    signalling = np.array([0x7F800001], "uint32").view("float32")
    assert paddle.to_tensor(signalling).numpy().view("uint32") == 0x7F800001
    assert paddle.assign(signalling).numpy().view("uint32") == 0x7FC00001
