"""nanobind, by an extension that takes and returns `nb::ndarray`."""

from __future__ import annotations

from typing import Any

import nanobind
import numpy as np

import dlconform_frameworks.bindings.built as built
from dlconform.adapter import exports, imports
from dlconform_frameworks.bindings.held import HeldArrays
from dlconform_frameworks.c_arrays import NAMES, TRIPLES

ONLY_IF_NAMED = True


class Nanobind(HeldArrays):
    """Adapts nanobind's `ndarray`."""

    library = nanobind
    array_name = "nb::ndarray"

    def __init__(self) -> None:
        built.load_extension("nanobind")

    def make(self, values: np.ndarray) -> Any:
        code, bits, _ = TRIPLES[values.dtype.name]
        return built.nanobind.copy_of(values.tobytes(), code, bits, values.shape)

    def dtype(self, x: Any) -> str:
        return NAMES.get(x.code, str(x.code))

    @imports("dlpack", "ndarray", takes="any-object")
    @imports("dlpack", "ndarray(capsule)", takes="capsule")
    @imports("buffer", "ndarray", takes="any-object")
    def take(self, x: Any) -> Any:
        return built.nanobind.take(x)

    @imports("dlpack", "ndarray<ro>", takes="any-object", read_only=True)
    @imports("buffer", "ndarray<ro>", takes="any-object", read_only=True)
    def take_read_only(self, x: Any) -> Any:
        return built.nanobind.take_read_only(x)

    @exports("buffer", "array_api")
    def to_array_api(self, x: Any) -> Any:
        return x.array_api()
