"""Pillow: an image is a matrix, or has a third axis for its bands."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import PIL
from PIL import Image, ImageMode

from dlconform.adapter import (
    Adapter,
    CannotExpress,
    computes,
    everyday,
    imports,
    in_place,
    only_reads,
    source,
)


class Pillow(Adapter):
    """Adapts Pillow's images."""

    library = PIL
    ranks = (2, 3)
    dtypes = ("float32", "int32", "uint8", "uint16", "bool")

    def make(self, values: np.ndarray) -> Any:
        if values.ndim == 3 and (values.dtype != "uint8" or values.shape[2] not in (2, 3, 4)):
            raise CannotExpress("an image of several bands has two to four, of one byte each")
        return Image.fromarray(values).copy()

    def read(self, x: Any) -> np.ndarray:
        # Releases before 12.1 have only `getdata`, and later ones deprecate it.
        pixels = x.get_flattened_data() if hasattr(x, "get_flattened_data") else list(x.getdata())
        return np.array(pixels, self.dtype(x)).reshape(self.shape(x))

    def meaning(self, x: Any) -> Any:
        return self.read(x.convert("L") if x.mode == "P" else x).tolist()

    def dtype(self, x: Any) -> str:
        return str(np.dtype(ImageMode.getmode(x.mode).typestr))

    def shape(self, x: Any) -> tuple[int, ...]:
        bands = len(x.getbands())
        return (x.height, x.width, bands) if bands > 1 else (x.height, x.width)

    @imports("array-interface", "fromarray", takes="ndarray")
    @imports("array-interface", "fromarray(object)", minor=True)
    def fromarray(self, x: Any) -> Any:
        return Image.fromarray(x)

    @imports("buffer", "frombuffer", takes="bytes", minor=True)
    def frombuffer(self, x: Any, dtype: str) -> Any:
        mode = {"uint8": "L", "uint16": "I;16", "int32": "I", "float32": "F"}.get(dtype)
        if mode is None:
            raise CannotExpress("no raw mode has one such element for each pixel")
        size = memoryview(x).nbytes // np.dtype(dtype).itemsize, 1
        return Image.frombuffer(mode, size, x, "raw", mode, 0, 1)

    @source
    def mapped(self, values: np.ndarray) -> Any:
        return Image.fromarray(values)

    @in_place
    def putpixel(self, x: Any) -> None:
        x.putpixel((0, 0), 9)

    @in_place
    def paste(self, x: Any) -> None:
        x.paste(9, (0, 0, 1, 1))

    @everyday
    def with_palette(self, values: np.ndarray) -> Any:
        image = Image.frombytes(
            "P", values.shape[::-1], values.astype("uint8", casting="no").tobytes()
        )
        image.putpalette([255 - index for index in range(256) for _ in "RGB"])
        return image

    @everyday
    def decoded(self, values: np.ndarray) -> Any:
        Image.fromarray(values).save(file := io.BytesIO(), "TIFF")
        return Image.open(file)

    @everyday
    def cropped(self, values: np.ndarray) -> Any:
        return Image.fromarray(values).crop((1, 0, *values.shape[::-1]))

    @computes
    def as_floats(self, x: Any) -> Any:
        return x.convert("F")

    @computes
    def mirrored(self, x: Any) -> Any:
        return x.transpose(Image.Transpose.FLIP_LEFT_RIGHT)

    @only_reads
    def save(self, x: Any) -> Any:
        return x.save(io.BytesIO(), "TIFF")

    @only_reads
    def load(self, x: Any) -> Any:
        return x.load()

    @only_reads
    def to_bytes(self, x: Any) -> Any:
        return x.tobytes()

    @only_reads
    def histogram(self, x: Any) -> Any:
        return x.histogram()
