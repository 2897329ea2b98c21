"""pandas: a vector is a `Series`, and a matrix is a `DataFrame`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from dlconform.adapter import (
    Adapter,
    CannotExpress,
    computes,
    everyday,
    exports,
    imports,
    in_place,
    only_reads,
    promises,
    source,
)


def labelled(values: Any, **keywords: Any) -> Any:
    """Make a series of a vector, and a frame of a matrix."""
    return (pd.Series if np.ndim(values) == 1 else pd.DataFrame)(values, **keywords)


class Pandas(Adapter):
    """Adapts pandas' series and frames."""

    library = pd
    ranks = (1, 2)

    def make(self, values: np.ndarray) -> Any:
        if values.ndim == 2 and not values.shape[1]:
            raise CannotExpress("a frame with no columns has no dtype")
        return labelled(values)

    def read(self, x: Any) -> np.ndarray:
        return np.array(x.values)

    def meaning(self, x: Any) -> Any:
        rows = x.itertuples(index=False, name=None) if x.ndim == 2 else x.tolist()
        return list(rows)

    def dtype(self, x: Any) -> str:
        return str(x.values.dtype.name)

    def compute(self, x: Any) -> Any:
        return x + 1

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        if sum(isinstance(item, int) for item in index) == x.ndim:
            raise CannotExpress("one element is a NumPy scalar")
        return x.iloc[index]

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        return x.T if axes[0] else x

    @promises(always_copies={"copy": True}, converts="dtype")
    @imports("array-interface", "constructor", takes="ndarray", keywords=("copy",))
    def construct(self, x: Any, **keywords: Any) -> Any:
        return pd.Series(x, **keywords) if x.ndim == 1 else pd.DataFrame(x, **keywords)

    # Without a dtype it would choose a nullable one, and take NaN for a missing value.
    @promises(always_copies={"copy": True})
    @imports("array-interface", "array", takes="ndarray", use="copies", minor=True)
    def array(self, x: Any, **keywords: Any) -> Any:
        if x.ndim != 1:
            raise CannotExpress("pandas' own arrays are vectors")
        return pd.Series(pd.array(x, x.dtype, **keywords), copy=False)

    # `copy=False` is documented not to rule out a copy.
    @promises(always_copies={"copy": True}, converts="dtype")
    @exports("array-interface", "to_numpy")
    def to_numpy(self, x: Any, **keywords: Any) -> Any:
        return x.to_numpy(**keywords)

    @exports("array-interface", "values", minor=True)
    def values(self, x: Any) -> Any:
        return np.asanyarray(x.values)

    @source
    def wrapped(self, values: np.ndarray) -> Any:
        return labelled(values, copy=False)

    @source
    def shallow_copy(self, values: np.ndarray) -> Any:
        return labelled(values).copy(deep=False)

    @source
    def two_blocks(self, values: np.ndarray) -> Any:
        return pd.concat([pd.DataFrame(values[:, :1]), pd.DataFrame(values[:, 1:])], axis=1)

    @source
    def column(self, values: np.ndarray) -> Any:
        return pd.DataFrame({"a": values, "b": values})["a"]

    @in_place
    def set_item(self, x: Any) -> None:
        x.iloc[(0,) * x.ndim] = 9

    @in_place
    def add(self, x: Any) -> None:
        x += 1

    @everyday
    def with_null(self, values: np.ndarray) -> Any:
        return pd.Series(pd.array(values)).shift()

    @everyday
    def mixed_frame(self, values: np.ndarray) -> Any:
        return pd.DataFrame({"id": values, "weight": 1.0})

    @everyday
    def categorical(self, values: np.ndarray) -> Any:
        return pd.Series(values[::-1], dtype="category")

    @everyday
    def sparse(self, values: np.ndarray) -> Any:
        return pd.Series(pd.arrays.SparseArray(values))

    @everyday
    def reordered(self, values: np.ndarray) -> Any:
        return labelled(values).sort_index(ascending=False)

    @computes
    def total(self, x: Any) -> Any:
        return pd.Series(x.sum())

    @computes
    def inverse(self, x: Any) -> Any:
        return ~x

    @computes
    def as_floats(self, x: Any) -> Any:
        return x.astype("float32")

    @only_reads
    def describe(self, x: Any) -> Any:
        return x.describe()

    @only_reads
    def to_text(self, x: Any) -> Any:
        return x.to_csv()
