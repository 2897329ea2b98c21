import numpy as np
import pytest

from .marks import seen_in, shows
from .raw import CPU, Producer, tail_by_offset

warp = pytest.importorskip("warp")


@shows("warp", "layout.import.byte-offset", "wrong-values")
@seen_in(warp, "1.20.1")
def test_byte_offset_is_ignored():
    warp.init()
    values = np.array([1, 2, 3])
    assert np.from_dlpack(Producer(tail_by_offset(values))).tolist() == [2, 3]
    assert warp.from_dlpack(tail_by_offset(values)).numpy().tolist() == [1, 2]


@shows("warp", "protocol.export.keywords", "refused:copy")
@shows("warp", "protocol.export.keywords", "refused:dl_device")
@shows("warp", "protocol.export.keywords", "refused:dl_device=own")
@shows("warp", "protocol.export.keywords", "refused:max_version")
@seen_in(warp, "1.20.1")
def test_the_export_has_the_signature_from_before_2023():
    array = warp.array([1.0], dtype=float, device="cpu")
    assert np.from_dlpack(array).tolist() == [1]
    for name, value in ("copy", None), ("dl_device", CPU), ("max_version", None):
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
            array.__dlpack__(**{name: value})
