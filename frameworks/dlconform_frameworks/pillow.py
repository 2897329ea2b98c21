"""Pillow: an image is a matrix, or has a third axis for its bands."""

from __future__ import annotations

from typing import Any

import numpy as np
import PIL
from PIL import Image, ImageMode

from dlconform.adapter import Adapter, CannotExpress, imports, in_place, source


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
        return np.array(x.get_flattened_data(), self.dtype(x)).reshape(self.shape(x))

    def dtype(self, x: Any) -> str:
        return str(np.dtype(ImageMode.getmode(x.mode).typestr))

    def shape(self, x: Any) -> tuple[int, ...]:
        bands = len(x.getbands())
        return (x.height, x.width, bands) if bands > 1 else (x.height, x.width)

    @imports("array-interface", "fromarray", takes="ndarray")
    def fromarray(self, x: Any) -> Any:
        return Image.fromarray(x)

    @source
    def mapped(self, values: np.ndarray) -> Any:
        return Image.fromarray(values)

    @in_place
    def putpixel(self, x: Any) -> None:
        x.putpixel((0, 0), 9)

    @in_place
    def paste(self, x: Any) -> None:
        x.paste(9, (0, 0, 1, 1))
