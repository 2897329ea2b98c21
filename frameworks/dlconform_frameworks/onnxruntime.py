"""ONNX Runtime's `OrtValue`."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np
import onnxruntime as ort

from dlconform.adapter import Adapter, CannotExpress, exports, imports, in_place, source

#: ONNX's names for the types that NumPy and ml_dtypes call otherwise.
NUMPY_NAMES = {"float": "float32", "double": "float64", "float8e8m0": "float8_e8m0fnu"}

#: The names of ONNX's element types, by their codes.
ONNX_TYPES = "- float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64"


def protobuf_field(number: int, *parts: bytes) -> bytes:
    """Encode a field of fewer than 128 bytes."""
    return bytes([number << 3 | 2, sum(map(len, parts))]) + b"".join(parts)


@functools.cache
def identity_session(dtype: str) -> Any:
    """Load a model whose one output is its one input, of any shape."""
    if dtype not in ONNX_TYPES.split():
        raise CannotExpress("no model is built for this dtype")
    field = protobuf_field
    tensor = field(2, field(1, bytes([8, ONNX_TYPES.split().index(dtype)])))
    node = field(1, field(1, b"x"), field(2, b"y"), field(4, b"Identity"))
    ends = field(11, field(1, b"x"), tensor), field(12, field(1, b"y"), tensor)
    model = b"\x08\x08" + field(8, b"\x10\x0e") + field(7, node, field(2, b"identity"), *ends)
    return ort.InferenceSession(model, providers=["CPUExecutionProvider"])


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

    if hasattr(ort.OrtValue, "from_dlpack"):

        @imports("dlpack", "from_dlpack")
        @imports("dlpack", "from_dlpack(capsule)", takes="legacy-capsule")
        def from_dlpack(self, x: Any) -> Any:
            return ort.OrtValue.from_dlpack(x)

    else:  # The users of earlier releases call the binding itself.

        @imports("dlpack", "from_dlpack(capsule)", takes="legacy-capsule")
        def from_capsule(self, x: Any) -> Any:
            return ort.OrtValue(ort.capi._pybind_state.OrtValue.from_dlpack(x, False))

    @imports("array-interface", "ortvalue_from_numpy", takes="ndarray")
    def from_numpy(self, x: Any) -> Any:
        return ort.OrtValue.ortvalue_from_numpy(x)

    @imports("array-interface", "update_inplace", takes="ndarray", use="copies")
    def update_from(self, x: Any) -> Any:
        value = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, x.dtype.type)
        value.update_inplace(x)
        return value

    @imports("array-interface", "InferenceSession.run", takes="ndarray", use="calls", minor=True)
    def run(self, x: Any, dtype: str, shape: Any) -> Any:
        return self.update_from(np.array(identity_session(dtype).run(None, {"x": x})[0], order="C"))

    @exports("array-interface", "numpy", minor=True)
    def to_numpy(self, x: Any) -> Any:
        return x.numpy()

    @source
    def allocated(self, values: np.ndarray) -> Any:
        return self.update_from(values)

    @source
    def imported(self, values: np.ndarray) -> Any:
        return ort.OrtValue.from_dlpack(values)

    @in_place
    def update(self, x: Any) -> None:
        x.update_inplace(np.zeros(x.shape(), self.dtype(x)))
