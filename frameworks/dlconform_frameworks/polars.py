"""Polars: its frames, and its `Series`, which has more than one axis with the dtype `Array`."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from dlconform.adapter import (
    Adapter,
    CannotExpress,
    computes,
    everyday,
    exports,
    imports,
    only_reads,
    promises,
    source,
    unexportable,
)


def innermost(dtype: Any) -> str:
    """Name the element type of a column, as NumPy does."""
    while isinstance(dtype, (pl.Array, pl.List)):
        dtype = dtype.inner
    return str(dtype).lower().replace("boolean", "bool")


def framed(construct: Any, array: np.ndarray) -> Any:
    """Give the frame that was made of a matrix, or the one column that was made of a vector."""
    if array.ndim not in (1, 2) or not array.size:
        raise CannotExpress("a frame has no other shapes, and no dtype without a column")
    return construct(array) if array.ndim == 2 else construct(array).to_series()


class Polars(Adapter):
    """Adapts Polars' columns."""

    library = pl
    immutable = True
    # Before 1.0 a matrix became a column of lists, which leaves as a vector of objects.
    ranks = (1,) if pl.__version__.startswith("0.") else (1, 2, 3)

    def make(self, values: np.ndarray) -> Any:
        if values.dtype.kind == "c":
            raise CannotExpress("Polars has no complex numbers")
        return pl.Series(values)

    def read(self, x: Any) -> np.ndarray:
        if self.dtype(x) == "object":
            raise CannotExpress("a series of objects has no dtype of NumPy's")
        return np.array(self.meaning(x), self.dtype(x)).reshape(self.shape(x))

    def meaning(self, x: Any) -> Any:
        return x.rows() if isinstance(x, pl.DataFrame) else x.to_list()

    def dtype_argument(self, name: str) -> Any:
        return pl.Series(np.zeros(1, name)).dtype

    def dtype(self, x: Any) -> str:
        return innermost(x.dtypes[0] if isinstance(x, pl.DataFrame) else x.dtype)

    def shape(self, x: Any) -> tuple[int, ...]:
        if isinstance(x, pl.DataFrame):
            return tuple(x.shape)
        if x.dtype in (pl.List, pl.Object):
            return tuple(np.shape(x.to_list()))
        return (len(x), *getattr(x.dtype, "shape", ()))

    def compute(self, x: Any) -> Any:
        if isinstance(x, pl.DataFrame):
            return x + 1
        return x.to_frame().select(pl.first() + 1).to_series()

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        rows, *others = index
        if isinstance(rows, int) or any(each != slice(None) for each in others):
            raise CannotExpress("a series can be sliced only by its rows")
        return x[rows]

    @promises(converts="dtype")
    @imports("array-interface", "Series", takes="ndarray")
    def series(self, x: Any, **keywords: Any) -> Any:
        return pl.Series(x, **keywords)

    @imports("array-interface", "from_numpy", takes="ndarray", minor=True)
    def from_numpy(self, x: Any) -> Any:
        return framed(pl.from_numpy, x)

    @imports("array-interface", "DataFrame", takes="ndarray", minor=True)
    def data_frame(self, x: Any) -> Any:
        return framed(pl.DataFrame, x)

    # Earlier releases have `zero_copy_only` and `use_pyarrow`, and later ones `allow_copy`.
    @promises(
        never_copies={"allow_copy": False, "zero_copy_only": True},
        writable={"writable": True},
        others={"use_pyarrow": (False,), "order": ("c",)},
    )
    @exports("array-interface", "to_numpy")
    def to_numpy(self, x: Any, **keywords: Any) -> Any:
        return x.to_numpy(**keywords)

    @source
    def computed(self, values: np.ndarray) -> Any:
        return pl.Series(values).reverse().reverse()

    @source
    def two_chunks(self, values: np.ndarray) -> Any:
        return pl.concat([pl.Series(values[:1]), pl.Series(values[1:])], rechunk=False)

    @source
    def sliced(self, values: np.ndarray) -> Any:
        return pl.Series(np.concatenate([values[-1:], values]))[1:]

    @unexportable
    def with_null(self, x: Any) -> Any:
        return x.extend_constant(None, 1)

    @everyday
    def with_gap(self, values: np.ndarray) -> Any:
        return pl.Series(values).scatter(1, None)

    @everyday
    def chunked(self, values: np.ndarray) -> Any:
        return pl.concat([pl.Series(values[:1]), pl.Series(values[1:])], rechunk=False)

    @everyday
    def frame(self, values: np.ndarray) -> Any:
        return pl.from_numpy(values, orient="row")

    @everyday
    def chunked_frame(self, values: np.ndarray) -> Any:
        whole = pl.DataFrame({"a": values.ravel(), "b": values.ravel()[::-1]})
        return pl.concat([whole[:2], whole[2:]], rechunk=False)

    @everyday
    def lists(self, values: np.ndarray) -> Any:
        return pl.Series(values.reshape(len(values), -1).tolist())

    @everyday
    def mixed_frame(self, values: np.ndarray) -> Any:
        return pl.DataFrame({"id": values, "weight": 1.0})

    @computes
    def total(self, x: Any) -> Any:
        return pl.Series([x.sum()])

    @computes
    def inverse(self, x: Any) -> Any:
        return ~x

    @computes
    def as_floats(self, x: Any) -> Any:
        return x.cast(pl.Float32)

    @only_reads
    def to_list(self, x: Any) -> Any:
        return x.to_list()

    @only_reads
    def to_arrow(self, x: Any) -> Any:
        return x.to_arrow()
