"""NVIDIA DALI's TensorCPU."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from nvidia import dali
from nvidia.dali.tensors import TensorCPU, TensorListCPU
from nvidia.dali.types import to_numpy_type

from dlconform.adapter import Adapter, exports, imports, reshapes, source


class Dali(Adapter):
    """Drives DALI.

    A TensorCPU has no views and no operations. It wraps memory that something else made.
    """

    library = dali

    def make(self, values: np.ndarray) -> Any:
        return TensorCPU(values)

    def read(self, x: Any) -> np.ndarray:
        values = np.empty(x.shape(), to_numpy_type(x.dtype))
        x.copy_to_external(ctypes.c_void_p(values.ctypes.data))
        return values

    def dtype(self, x: Any) -> str:
        return str(np.dtype(to_numpy_type(x.dtype)))

    def shape(self, x: Any) -> tuple[int, ...]:
        return tuple(x.shape())

    @imports("dlpack", "TensorCPU", takes="legacy-capsule")
    @imports("buffer", "TensorCPU")
    def tensor(self, x: Any) -> Any:
        return TensorCPU(x)

    @imports("dlpack", "from_dlpack_list", minor=True)
    def from_list(self, x: Any) -> Any:
        return TensorListCPU.from_dlpack_list([x])[0]

    @exports("array-interface", "as_array", minor=True)
    def as_array(self, x: Any) -> Any:
        return TensorListCPU([x]).as_array()[0, ...]

    @source
    def imported(self, values: np.ndarray) -> Any:
        return TensorCPU(values.__dlpack__())

    @source
    def sample_of_batch(self, values: np.ndarray) -> Any:
        return TensorListCPU(values[None])[0]

    @source
    def whole_batch(self, values: np.ndarray) -> Any:
        return TensorListCPU(values).as_tensor()

    @reshapes
    def squeeze(self, x: Any) -> None:
        x.squeeze()
