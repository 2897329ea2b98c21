"""ONNX Runtime's `OrtValue`."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import onnxruntime as ort

from dlconform.adapter import Adapter, imports, in_place, source

#: ONNX's names for the types that NumPy and ml_dtypes call otherwise.
NUMPY_NAMES = {"float": "float32", "double": "float64", "float8e8m0": "float8_e8m0fnu"}


class OnnxRuntime(Adapter):
    """Drives ONNX Runtime. An `OrtValue` has no views, and only a session computes on one."""

    library = ort

    def make(self, values: np.ndarray) -> Any:
        return ort.OrtValue.ortvalue_from_numpy(values)

    def read(self, x: Any) -> np.ndarray:
        return np.array(x.numpy())

    def read_bits(self, x: Any) -> np.ndarray:
        return np.frombuffer(ctypes.string_at(x.data_ptr(), x.tensor_size_in_bytes()), "uint8")

    def dtype(self, x: Any) -> str:
        name: str = x.data_type().removeprefix("tensor(").removesuffix(")")
        return NUMPY_NAMES.get(name, name.replace("float8e", "float8_e"))

    def shape(self, x: Any) -> tuple[int, ...]:
        return tuple(x.shape())

    @imports("dlpack", "from_dlpack")
    @imports("dlpack", "from_dlpack(capsule)", takes="legacy-capsule")
    def from_dlpack(self, x: Any) -> Any:
        return ort.OrtValue.from_dlpack(x)

    @imports("array-interface", "ortvalue_from_numpy", takes="ndarray")
    def from_numpy(self, x: Any) -> Any:
        return ort.OrtValue.ortvalue_from_numpy(x)

    @imports("array-interface", "update_inplace", takes="ndarray", use="copies")
    def update_from(self, x: Any) -> Any:
        value = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, x.dtype.type)
        value.update_inplace(x)
        return value

    @source
    def allocated(self, values: np.ndarray) -> Any:
        return self.update_from(values)

    @source
    def imported(self, values: np.ndarray) -> Any:
        return ort.OrtValue.from_dlpack(values)

    @in_place
    def update(self, x: Any) -> None:
        x.update_inplace(np.zeros(x.shape(), self.dtype(x)))
