"""pybind11, by an extension that takes and returns `py::buffer` and `py::array`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pybind11

import dlconform_frameworks.bindings.built as built
from dlconform.adapter import imports
from dlconform_frameworks.bindings.held import HeldArrays

ONLY_IF_NAMED = True


class Pybind11(HeldArrays):
    """Adapts pybind11's arrays and buffers."""

    library = pybind11
    array_name = "py::buffer"

    def __init__(self) -> None:
        built.load_extension("pybind11")

    def make(self, values: np.ndarray) -> Any:
        format = np.empty(1, values.dtype).data.format
        return built.pybind11.copy_of(values.tobytes(), format, values.itemsize, values.shape)

    def read(self, x: Any) -> np.ndarray:
        return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape).copy()

    def dtype(self, x: Any) -> str:
        return str(x.dtype.name)

    @imports("buffer", "buffer")
    def take_buffer(self, x: Any) -> Any:
        return built.pybind11.take_buffer(x)

    @imports("array-interface", "array", takes="ndarray")
    def take_array(self, x: Any) -> Any:
        return built.pybind11.take_array(x)
