from types import SimpleNamespace

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows
from .raw import CPU, Producer, edited, opened, tail_by_offset

warp = pytest.importorskip("warp")


@shows("warp", "layout.import.byte-offset", "wrong-values")
@seen_in(warp, "1.20.1")
def test_byte_offset_is_ignored():
    warp.init()
    values = np.array([1, 2, 3])
    assert np.from_dlpack(Producer(tail_by_offset(values))).tolist() == [2, 3]
    assert warp.from_dlpack(tail_by_offset(values)).numpy().tolist() == [1, 2]


@shows("warp", "protocol.export.keywords", "refused:max_version")
@seen_in(warp, "1.20.1")
def test_the_export_has_the_signature_from_before_2023():
    array = warp.array([1.0], dtype=float, device="cpu")
    assert np.from_dlpack(array).tolist() == [1]
    for name, value in ("copy", None), ("dl_device", CPU), ("max_version", None):
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
            array.__dlpack__(**{name: value})


@shows("warp", "layout.import.zero-dim", "wrong-shape")
@seen_in(warp, "1.20.1")
def test_a_0_d_array_becomes_a_vector():
    assert warp.array(np.ones((), "float32"), float, device="cpu").shape == (1,)


@shows("warp", "layout.import.large", "crash")
@shows("warp", "layout.import.large", "wrong-values")
@seen_in(warp, "1.20.1")
def test_a_stride_is_cut_to_32_bits():
    memory = np.zeros(2**32 + 257, "uint8")
    memory[[2**30, 2**31 + 256, -1]] = 7

    def second(stride):
        return warp.array(memory[::stride][:2], warp.uint8, device="cpu").numpy()[1]

    assert (second(2**30), second(2**32 + 256)) == (7, 0)
    assert fate(lambda: second(2**31 + 256)) == "SIGSEGV"


@shows("warp", "dtype.import.lanes", "wrong-values")
@seen_in(warp, "1.20.1")
def test_the_stride_of_a_vector_type_is_counted_in_lanes():
    """DLPack counts it in elements, and an element holds all its lanes."""
    warp.init()
    values = np.arange(8, dtype="uint8")
    capsule = edited(values.view("uint32").__dlpack__(), bits=8, lanes=4)
    assert (opened(capsule).shape[0], opened(capsule).strides[0]) == (2, 1)
    assert warp.from_dlpack(capsule).numpy().tolist() == [[0, 1, 2, 3], [1, 2, 3, 4]]


@shows("warp", "protocol.import.data-buffer", "crash")
@seen_in(warp, "1.20.1")
def test_a_kernel_takes_the_first_byte_of_an_interfaces_buffer_for_an_address():
    @warp.kernel
    def double(values: warp.array(dtype=warp.float32)):
        values[warp.tid()] *= 2.0

    def launch(**entries):
        given = SimpleNamespace(__array_interface__={**values.__array_interface__, **entries})
        warp.launch(double, 2, [given], device="cpu")

    values = np.ones(2, "float32")
    assert fate(launch) == "returned"
    assert fate(lambda: launch(data=bytearray(values.tobytes()))) == "SIGSEGV"


@seen_in(warp, "1.8.1")
def test_copying_a_column_of_a_large_matrix_crashes():
    def copy_column(rows):
        warp.array(np.zeros((rows, 2**30 + 64), "uint8")[:, 0], device="cpu")

    assert fate(lambda: copy_column(2)) == "returned"
    assert fate(lambda: copy_column(3)) == "SIGSEGV"
