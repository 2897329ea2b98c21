import ctypes
import gc
import sys

import numpy as np
import pytest

from .marks import seen_in, shows
from .raw import CPU, Producer, buffer_of, name_of

mx = pytest.importorskip("mlx.core")


@seen_in(mx, "0.32.5")
@pytest.mark.parametrize("flags", ["SIMPLE", "WRITABLE", "C_CONTIGUOUS", "ANY_CONTIGUOUS"])
def test_a_request_for_contiguous_memory_gets_the_gaps_of_a_view(flags):
    values = np.array([1, 2, 3], "uint8")
    with pytest.raises(ValueError, match="contiguous"):
        buffer_of(values[::2], flags)
    view = mx.array(values)[::2]
    assert view.tolist() == [1, 3]
    buffer = buffer_of(view, flags)
    assert list(ctypes.string_at(buffer.buf, buffer.len)) == [1, 2]


@shows("mlx", "protocol.export.well-formed", "malformed:PyBUF_F_CONTIGUOUS")
@seen_in(mx, "0.32.5")
def test_a_request_for_column_major_memory_gets_row_major():
    assert buffer_of(mx.array([[1.0, 2.0], [3.0, 4.0]]), "F_CONTIGUOUS").strides[:2] == [8, 4]


@seen_in(mx, "0.32.5")
def test_a_request_for_the_shape_gets_none():
    assert buffer_of(np.ones(2), "ND").shape[0] == 2
    assert not buffer_of(mx.array([1, 2]), "ND").shape


@shows("mlx", "protocol.import.propagates-errors", "replaced")
@seen_in(mx, "0.32.5")
def test_the_producers_buffer_error_becomes_a_type_error():
    class Refuses:
        def __dlpack__(self, **keywords):
            raise BufferError("not today")

        def __dlpack_device__(self):
            return CPU

    with pytest.raises(BufferError, match="not today"):
        np.from_dlpack(Refuses())
    with pytest.raises(TypeError, match="incompatible function arguments"):
        mx.from_dlpack(Refuses())


@shows("mlx", "ownership.import.renames-capsule", "not-renamed")
@seen_in(mx, "0.32.5")
def test_a_capsule_is_copied_from_and_not_renamed():
    """This does no harm. MLX copies the values, and the source is released once."""
    values = np.ones(2, "float32")
    references = sys.getrefcount(values)
    producer = Producer(values.__dlpack__())
    imported = mx.from_dlpack(producer)
    assert name_of(producer.capsule) == b"dltensor"
    del producer
    values[:] = 7
    assert imported.tolist() == [1, 1]
    del imported
    gc.collect()
    assert sys.getrefcount(values) == references


@shows("mlx", "aliasing.export.copy-true", "shared")
@seen_in(mx, "0.32.5")
def test_the_array_method_shares_in_spite_of_copy_true():
    source = mx.array([1.0, 2.0])
    assert np.shares_memory(source.__array__(copy=True), np.asarray(memoryview(source)))


@shows("mlx", "aliasing.pair.copy-true", "late-copy")
@seen_in(mx, "0.32.5")
def test_a_copy_of_its_own_array_takes_in_a_write_that_comes_after_the_call():
    source = mx.array([1.0, 2.0])
    memory = np.asarray(memoryview(source))
    copy = mx.asarray(source, copy=True)
    memory[0] = 9
    assert copy.tolist() == [9, 2]


@seen_in(mx, "0.32.5")
def test_a_true_byte_of_255_counts_as_255():
    assert mx.from_dlpack(np.array([255, 0, 255, 255], "uint8").view(bool)).sum().item() == 765


@shows("mlx", "aliasing.export.in-place", "freed:add")
@shows("mlx", "aliasing.export.in-place", "freed:set_item")
@seen_in(mx, "0.32.5")
@pytest.mark.parametrize("write", [lambda x: x.__iadd__(1), lambda x: x.__setitem__(..., 7)])
def test_a_write_frees_the_memory_under_a_buffer(write):
    x = mx.array(np.ones(1, "float32"))
    view = memoryview(x)
    write(x)
    mx.eval(x)
    others = [mx.array(np.full(1, 55, "float32")) for _ in range(100)]
    assert view.tolist() == others[0].tolist()
