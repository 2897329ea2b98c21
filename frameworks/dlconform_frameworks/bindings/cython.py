"""Cython, by an extension that takes and returns typed memoryviews."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np

import dlconform_frameworks.bindings.built as built
from dlconform.adapter import Adapter, CannotExpress, imports, in_place

ONLY_IF_NAMED = True


def typed(x: Any, vector: Any, matrix: Any) -> Any:
    """Call the function that is declared for the rank of `x`."""
    with memoryview(x) as view:
        rank = view.ndim
    return vector(x) if rank == 1 else matrix(x)


class Cython(Adapter):
    """Adapts Cython's typed memoryviews."""

    library = cython
    ranks = (1, 2)
    dtypes = ("float32", "float64", "int32", "uint8")

    def __init__(self) -> None:
        built.load_extension("cython")

    def make(self, values: np.ndarray) -> Any:
        if not values.size:
            raise CannotExpress("Cython allocates no empty array")
        return self.take(built.cython.copy_of(self.take_const(values)))

    def read(self, x: Any) -> np.ndarray:
        return np.array(built.cython.copy_of(x)) if x.size else np.empty(x.shape, self.dtype(x))

    def dtype(self, x: Any) -> str:
        return str(np.dtype(memoryview(x).format).name)

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        if sum(isinstance(item, int) for item in index) == x.ndim:
            raise CannotExpress("one element is a Python number")
        return x[index]

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        return x.T if axes[0] else x

    @imports("buffer", "memoryview")
    def take(self, x: Any) -> Any:
        return typed(x, built.cython.vector, built.cython.matrix)

    @imports("buffer", "const memoryview", read_only=True)
    def take_const(self, x: Any) -> Any:
        return typed(x, built.cython.const_vector, built.cython.const_matrix)

    @in_place
    def fill(self, x: Any) -> None:
        x[...] = 9
