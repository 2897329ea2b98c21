"""Apache Arrow: its strided `Tensor`, and its immutable arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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


def axes_of(tensors: Any) -> list[int]:
    """Return the logical order of the axes in which a `FixedShapeTensorArray` is stored."""
    order = tensors.type.permutation or range(len(tensors.type.shape))
    return [0, *(axis + 1 for axis in order)]


class ArrowTensor(Adapter):
    """Drives Arrow's `Tensor`.

    A `Tensor` has no operations. It wraps memory that something else made.
    """

    library = pa

    def make(self, values: np.ndarray) -> Any:
        return pa.Tensor.from_numpy(values)

    def read(self, x: Any) -> np.ndarray:
        return np.array(x.to_numpy())

    def dtype(self, x: Any) -> str:
        return str(np.dtype(x.type.to_pandas_dtype()))

    def device(self, x: Any) -> Any:
        return x.__dlpack_device__()

    @imports("dlpack", "from_dlpack", keywords=("copy", "device"))
    def from_dlpack(self, x: Any, **keywords: Any) -> Any:
        return pa.Tensor.from_dlpack(x, **keywords)

    @imports("array-interface", "from_numpy", takes="ndarray")
    def from_numpy(self, x: Any) -> Any:
        return pa.Tensor.from_numpy(x)

    @exports("array-interface", "to_numpy", minor=True)
    def to_numpy(self, x: Any) -> Any:
        return x.to_numpy()


class ArrowArray(Adapter):
    """Drives Arrow's arrays.

    A vector is an `Array`. Anything with more axes is a `FixedShapeTensorArray`.
    """

    library = pa
    immutable = True

    def make(self, values: np.ndarray) -> Any:
        if values.ndim == 1:
            return pa.array(values)
        if not values.ndim or not values.size or values.dtype == bool:
            raise CannotExpress("an Arrow array of tensors has an axis, and numbers in it")
        return pa.FixedShapeTensorArray.from_numpy_ndarray(values)

    def read(self, x: Any) -> np.ndarray:
        if not isinstance(x, pa.FixedShapeTensorArray):
            return np.array(x.to_numpy(zero_copy_only=False))
        # As the Arrow format defines it. `to_numpy_ndarray` raises for some orders of axes.
        stored = np.array(x.storage.flatten()).reshape(len(x), *x.type.shape)
        return stored.transpose(axes_of(x))

    def meaning(self, x: Any) -> Any:
        if not isinstance(x, pa.FixedShapeTensorArray):
            return x.to_pylist()
        # As objects, since NumPy would turn integers into floats for the sake of a null.
        stored = np.array(x.storage.flatten().to_pylist(), object)
        return stored.reshape(len(x), *x.type.shape).transpose(axes_of(x)).tolist()

    def dtype_argument(self, name: str) -> Any:
        return pa.from_numpy_dtype(np.dtype(name))

    def dtype(self, x: Any) -> str:
        return str(np.dtype(getattr(x.type, "value_type", x.type).to_pandas_dtype()))

    def shape(self, x: Any) -> tuple[int, ...]:
        if not isinstance(x, pa.FixedShapeTensorArray):
            return (len(x),)
        return tuple((len(x), *x.type.shape)[axis] for axis in axes_of(x))

    def device(self, x: Any) -> Any:
        return x.__dlpack_device__()

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        rows, *others = index
        if isinstance(rows, int) or rows.step or any(each != slice(None) for each in others):
            raise CannotExpress("only a run of rows is a view")
        return x[rows]

    @imports("dlpack", "Array.from_dlpack", keywords=("copy", "device"))
    def from_dlpack(self, x: Any, **keywords: Any) -> Any:
        return pa.Array.from_dlpack(x, **keywords)

    @imports("dlpack", "FixedShapeTensorArray.from_dlpack", keywords=("copy", "device"))
    def tensors_from_dlpack(self, x: Any, **keywords: Any) -> Any:
        return pa.FixedShapeTensorArray.from_dlpack(x, **keywords)

    @imports("array-interface", "from_numpy_ndarray", takes="ndarray", minor=True)
    def tensors_from_numpy(self, x: Any) -> Any:
        return pa.FixedShapeTensorArray.from_numpy_ndarray(x)

    @promises(converts="type")
    @imports("array-interface", "array", takes="ndarray", minor=True)
    def array(self, x: Any, **keywords: Any) -> Any:
        return pa.array(x, **keywords)

    @promises(
        never_copies={"zero_copy_only": True},
        writable={"writable": True},
        others={"zero_copy_only": (False,)},
    )
    @exports("array-interface", "to_numpy", minor=True)
    def to_numpy(self, x: Any, **keywords: Any) -> Any:
        if isinstance(x, pa.FixedShapeTensorArray):
            raise CannotExpress("to NumPy, an array of tensors is a vector of objects")
        return x.to_numpy(**keywords)

    @promises(never_copies={"zero_copy_only": True})
    @exports("array-interface", "to_pandas", minor=True)
    def to_pandas(self, x: Any, **keywords: Any) -> Any:
        if isinstance(x, pa.FixedShapeTensorArray | pa.DictionaryArray | pa.Table):
            raise CannotExpress("pandas would have to convert the result again")
        return x.to_pandas(**keywords).values

    @exports("array-method", "__array__")
    def export_array(self, x: Any, **keywords: Any) -> Any:
        if isinstance(x, pa.FixedShapeTensorArray):
            raise CannotExpress("to NumPy, an array of tensors is a vector of objects")
        return x.__array__(**keywords)

    @exports("array-interface", "to_numpy_ndarray", minor=True)
    def tensors_to_numpy(self, x: Any) -> Any:
        if not isinstance(x, pa.FixedShapeTensorArray):
            raise CannotExpress("only an array of tensors has this method")
        return x.to_numpy_ndarray()

    @source
    def sliced(self, values: np.ndarray) -> Any:
        return self.make(np.concatenate([values[-1:], values]))[1:]

    @source
    def one_chunk(self, values: np.ndarray) -> Any:
        return pa.chunked_array([pa.array(values)])

    @source
    def two_chunks(self, values: np.ndarray) -> Any:
        return pa.chunked_array([pa.array(values[:1]), pa.array(values[1:])])

    @unexportable
    def with_null(self, x: Any) -> Any:
        return pa.concat_arrays([x, pa.nulls(1, x.type)])

    @everyday
    def with_gap(self, values: np.ndarray) -> Any:
        return pa.array(values, mask=values == values[1])

    @everyday
    def chunked(self, values: np.ndarray) -> Any:
        return pa.chunked_array([pa.array(values[:1]), pa.array(values[1:])])

    @everyday
    def dictionary(self, values: np.ndarray) -> Any:
        return pa.array(values[::-1]).dictionary_encode()

    @everyday
    def after_a_gap(self, values: np.ndarray) -> Any:
        return pa.array(values, mask=np.arange(len(values)) == 0)[1:]

    @everyday
    def lists(self, values: np.ndarray) -> Any:
        return pa.array(values.reshape(len(values), -1).tolist())

    @everyday
    def mixed_table(self, values: np.ndarray) -> Any:
        return pa.table({"id": values, "weight": values / 2})

    @computes
    def running_total(self, x: Any) -> Any:
        return pc.cumulative_sum(x)

    @computes
    def as_floats(self, x: Any) -> Any:
        return x.cast(pa.float32())

    @only_reads
    def to_list(self, x: Any) -> Any:
        return x.to_pylist()
