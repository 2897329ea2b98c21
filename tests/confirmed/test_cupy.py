import numpy as np
import pytest

from .marks import seen_in, shows, simulated
from .raw import opened

cupy = pytest.importorskip("cupy")


@shows("cupy", "layout.export.values", "stride-overflow")
@seen_in(cupy, "14.2.0")
@simulated
def test_a_negative_stride_is_divided_as_unsigned():
    """A consumer that multiplies by the item size in 64 bits wraps round to the right address."""
    values = np.ones(2, "float32")
    assert opened(values[::-1].__dlpack__()).strides[0] == -1
    assert opened(cupy.asarray(values)[::-1].__dlpack__()).strides[0] == 2**62 - 1
