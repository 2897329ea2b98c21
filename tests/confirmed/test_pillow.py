import io

import numpy as np
import pytest

from .marks import seen_in, shows

Image = pytest.importorskip("PIL.Image")


@shows("pillow", "dtype.export.code", "odd-true")
@seen_in(Image, "13.0.0")
def test_true_is_exported_as_the_byte_255():
    exported = np.asarray(Image.fromarray(np.array([[True, False]])))
    assert (exported.dtype, exported.tobytes()) == (bool, b"\xff\x00")


@shows("pillow", "dtype.import.values", "wrong-dtype")
@seen_in(Image, "13.0.0")
def test_int8_loses_its_sign():
    assert Image.fromarray(np.array([[-1]], "int8")).getpixel((0, 0)) == 255


@seen_in(Image, "13.0.0")
def test_int16_is_widened():
    assert np.asarray(Image.fromarray(np.ones((1, 1), "int16"))).dtype == "int32"


@seen_in(Image, "13.0.0")
def test_float64_is_narrowed():
    assert Image.fromarray(np.array([[0.1]])).getpixel((0, 0)) == float(np.float32(0.1))


@seen_in(Image, "13.0.0")
def test_an_image_stops_sharing_when_it_is_changed():
    source = np.zeros((1, 2), "uint8")
    image = Image.fromarray(source)
    source[0, 0] = 1
    image.putpixel((1, 0), 9)
    source[0, 0] = 2
    assert (np.asarray(image).tolist(), source.tolist()) == ([[1, 9]], [[2, 0]])


@seen_in(Image, "13.0.0")
def test_a_palette_image_leaves_as_its_indices():
    image = Image.new("P", (1, 1), 0)
    image.putpalette([200, 200, 200])
    assert (image.convert("L").getpixel((0, 0)), np.asarray(image).tolist()) == (200, [[0]])


@seen_in(Image, "11.1.0")
def test_an_image_stops_sharing_when_it_is_saved():
    source = np.zeros((1, 1), "uint8")
    image = Image.fromarray(source)
    source += 1
    image.save(io.BytesIO(), "TIFF")
    source += 1
    assert image.getpixel((0, 0)) == 1


@shows("pillow", "protocol.import.own-buffer", "wrong-values")
@seen_in(Image, "13.0.0")
def test_the_offset_into_an_objects_own_buffer_is_ignored():
    class Pixels(bytearray):
        pass

    pixels = Pixels([9, 1, 2])
    pixels.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (1, 2), "offset": 1}
    assert np.asarray(Image.fromarray(pixels)).tolist() == [[9, 1]]
