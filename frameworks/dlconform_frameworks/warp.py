"""NVIDIA Warp, on the CPU."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import warp as wp

from dlconform.adapter import Adapter, CannotExpress, exports, imports, in_place, source


@functools.cache
def copying_kernel(rank: int) -> Any:
    """Make `kernel(source, result)` for vectors or matrices of float32. Each takes seconds."""

    def copy_vector(source: Any, result: Any) -> None:
        i = wp.tid()
        result[i] = source[i]

    def copy_matrix(source: Any, result: Any) -> None:
        i, j = wp.tid()
        result[i, j] = source[i, j]

    copy, array = (copy_vector, copy_matrix)[rank - 1], wp.array(dtype=wp.float32, ndim=rank)
    copy.__annotations__ = {"source": array, "result": array}
    return wp.Kernel(copy, module=wp.get_module(copy.__name__))


class Warp(Adapter):
    """Drives Warp.

    There is no `compute`, since Warp would compile a kernel for each dtype and rank.
    """

    library = wp

    def make(self, values: np.ndarray) -> Any:
        if not values.ndim:
            raise CannotExpress("Warp would make a vector of a 0-d array")
        return wp.array(values, wp.dtype_from_numpy(values.dtype), device="cpu")

    def read(self, x: Any) -> np.ndarray:
        return np.array(x.numpy())

    def dtype(self, x: Any) -> str:
        return str(x.dtype.__name__)

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        return x[index]

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        return x.transpose(axes)

    @imports("dlpack", "from_dlpack")
    @imports("dlpack", "from_dlpack(capsule)", takes="legacy-capsule")
    def from_dlpack(self, x: Any) -> Any:
        wp.init()  # Its error message asks for this. A first array would do it too.
        return wp.from_dlpack(x)

    @imports("array-interface", "array", takes="ndarray", keywords=("copy",), use="copies")
    def from_numpy(self, x: Any, **keywords: Any) -> Any:
        return wp.array(x, wp.dtype_from_numpy(x.dtype), device="cpu", **keywords)

    @imports("array-interface", "launch", use="calls", minor=True)
    def launch(self, x: Any, dtype: str, shape: tuple[int, ...]) -> Any:
        if len(shape) not in (1, 2) or dtype != "float32":
            raise CannotExpress("no kernel is compiled for such an array")
        result = wp.empty(shape, wp.float32, device="cpu")
        wp.launch(copying_kernel(len(shape)), shape, [x, result], device="cpu")
        return result

    @imports("array-interface", "assign", takes="ndarray", use="copies", minor=True)
    def assign(self, x: Any) -> Any:
        if not x.ndim:
            raise CannotExpress("Warp has no 0-d array to assign to")
        target = wp.empty(x.shape, wp.dtype_from_numpy(x.dtype), device="cpu")
        target.assign(x)
        return target

    @imports("array-interface", "from_torch", takes="ndarray", minor=True)
    def from_torch(self, x: Any) -> Any:
        import torch

        wp.init()
        return wp.from_torch(torch.from_numpy(x))

    @imports("array-interface", "from_paddle", takes="ndarray", use="copies", minor=True)
    def from_paddle(self, x: Any) -> Any:
        import paddle

        wp.init()
        return wp.from_paddle(paddle.to_tensor(x))

    @source
    def over_numpy(self, values: np.ndarray) -> Any:
        return self.from_numpy(values, copy=False)

    @source
    def imported(self, values: np.ndarray) -> Any:
        return self.from_dlpack(values)

    @exports("dlpack", "to_dlpack", gives="legacy-capsule")
    def to_dlpack(self, x: Any) -> Any:
        return wp.to_dlpack(x)

    @exports("array-interface", "numpy", minor=True)
    def to_numpy(self, x: Any) -> Any:
        return x.numpy()

    @in_place
    def fill(self, x: Any) -> None:
        x.fill_(9)

    @in_place
    def zero(self, x: Any) -> None:
        x.zero_()
