import gc
import weakref

import numpy as np
import pytest

from .marks import seen_in, shows
from .raw import CPU

ort = pytest.importorskip("onnxruntime")
from_numpy = ort.OrtValue.ortvalue_from_numpy


@shows("onnxruntime", "dtype.import.byte-order", "wrong-values")
@seen_in(ort, "1.32.0")
def test_byte_order_is_ignored():
    assert from_numpy(np.array([1], "<i4")).numpy().tolist() == [1]
    assert from_numpy(np.array([1], ">i4")).numpy().tolist() == [1 << 24]


@shows("onnxruntime", "ownership.export.outlives-source", "freed")
@seen_in(ort, "1.32.0")
def test_an_export_points_into_an_array_that_has_been_freed():
    source = np.ones(2)
    alive, value = weakref.ref(source), from_numpy(source)
    exported = np.from_dlpack(value)
    assert exported.ctypes.data == source.ctypes.data
    del source
    assert alive() is not None
    del value
    gc.collect()
    assert alive() is None


@shows("onnxruntime", "protocol.export.keywords", "refused:max_version")
@seen_in(ort, "1.32.0")
def test_the_export_has_the_signature_from_before_2023():
    value = from_numpy(np.ones(1))
    assert np.from_dlpack(value).tolist() == [1]
    for name, argument in ("copy", None), ("dl_device", CPU), ("max_version", None):
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
            value.__dlpack__(**{name: argument})
