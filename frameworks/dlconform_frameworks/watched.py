"""The libraries that `dlconform watch` knows: their routes by name, and how to see their memory.

This stands beside the adapters and not in them, because an adapter imports its library and changes
its settings. A test holds the names to the adapters' routes, and each `Fatal` to the recorded runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np

from dlconform.arrays.layouts import ALIGNMENT
from dlconform.reference.consumers import view_of
from dlconform.watching.library import Fatal, Library, Part, address_of, name_of, part_of


def under(prefix: str, names: str) -> tuple[str, ...]:
    """Give each of the names its prefix."""
    return tuple(f"{prefix}.{name}" for name in names.split())


@cache
def plain_name(dtype: Any) -> str:
    """Name a library's dtype as NumPy does."""
    name = str(dtype).lower().rpartition(".")[2]
    return {"double": "float64", "float": "float32", "halffloat": "float16"}.get(name, name)


def raw_view(part: Part, shape: Sequence[int], steps: Sequence[int] = ()) -> list[np.ndarray]:
    """View memory by its address, since an export would leave its mark on the array."""
    address, name, size = part
    if not address or not size:
        return []
    itemsize = size // math.prod(shape)
    dtype = name if name in np.sctypeDict and np.dtype(name).isbuiltin == 1 else f"V{itemsize}"
    return [view_of(address, dtype, shape, [step * itemsize for step in steps])]


class WatchedNumPy(Library):
    """NumPy."""

    name = module = "numpy"
    arrays = under("numpy", "ndarray generic")
    imports = under("numpy", "array asarray asanyarray ascontiguousarray asfortranarray require")
    imports += under("numpy", "from_dlpack frombuffer")
    exports = ("numpy.ndarray.__dlpack__",)
    copying = ("numpy.array",)

    def values(self, x: Any) -> Sequence[np.ndarray]:
        return [np.asarray(x)]

    def parts(self, x: Any) -> Sequence[Part]:
        return [part_of(x if type(x) is np.ndarray else np.asarray(x))]

    def signature(self, x: Any) -> tuple[Hashable, int]:
        if not isinstance(x, np.ndarray):
            return None, 0
        return (x.dtype, x.ndim, x.flags.num, address_of(x) % ALIGNMENT), x.nbytes

    def is_read_only(self, x: Any) -> bool:
        return not x.flags.writeable

    def is_sealed(self, keeper: Any) -> bool:
        return not keeper.flags.writeable and isinstance(keeper.base, bytes | None)

    def keeper(self, x: Any) -> Any:
        while isinstance(x.base, np.ndarray):
            x = x.base
        return x

    def holds(self, keeper: Any, address: int) -> bool:
        return not getattr(keeper.base, "closed", False)  # A memory map may be closed under it.


class WatchedTorch(Library):
    """PyTorch."""

    name = module = "torch"
    loaders = ("torch.utils.data",)
    arrays = ("torch.Tensor",)
    imports = under("torch", "from_numpy as_tensor asarray tensor from_dlpack frombuffer")
    exports = under("torch", "Tensor.numpy Tensor.__dlpack__ to_dlpack")
    copying = ("torch.tensor",)
    nesting = under("torch", "tensor as_tensor asarray")
    fatal = (
        Fatal(("torch.from_dlpack",), "negative-strides", fixed_in="2.16"),
        Fatal(
            under("torch", "as_tensor asarray"),
            "negative-strides",
            spares_numpy=True,
            fixed_in="2.16",
        ),
        Fatal(imports[:5], "misaligned", 16, "complex128", later=True, fixed_in="2.16"),
    )

    def parts(self, x: Any) -> Sequence[Part]:
        if type(x) is self.loaded.Tensor:
            return [(x.data_ptr(), plain_name(x.dtype), x.nbytes)]
        with self.loaded._C.DisableTorchFunction():  # A subclass must not hear of our questions.
            has_memory = type(x).__torch_dispatch__ is self.loaded.Tensor.__torch_dispatch__
            return [(x.data_ptr() if has_memory else 0, plain_name(x.dtype), x.nbytes)]

    def values(self, x: Any) -> Sequence[np.ndarray]:
        with self.loaded._C.DisableTorchFunction():
            return raw_view(self.parts(x)[0], x.shape, x.stride()) if x.is_cpu else []

    def signature(self, x: Any) -> tuple[Hashable, int]:
        return ((x.dtype, x.is_cpu), x.nbytes) if type(x) is self.loaded.Tensor else (None, 0)

    def obstacle(self, x: Any) -> str:
        with self.loaded._C.DisableTorchFunction():
            return "" if x.is_cpu else f"the tensor is on the device {x.device}"

    def keeper(self, x: Any) -> Any:
        return x.untyped_storage() if isinstance(x, self.loaded.Tensor) else x

    def holds(self, keeper: Any, address: int) -> bool:
        return bool(0 <= address - keeper.data_ptr() < keeper.nbytes())

    def write_counter(self, x: Any) -> Callable[[], int] | None:
        if x.is_inference():
            return None
        twin = x.detach()  # It shares the count, and keeps that when it is given other memory.
        twin.data = twin.new_empty(0)
        return lambda: twin._version


class WatchedJax(Library):
    """JAX."""

    name = module = "jax"
    packages = ("jaxlib",)
    arrays = under("jax._src", "array.ArrayImpl core.Tracer")
    imports = under("jax", "numpy.asarray numpy.array numpy.from_dlpack numpy.frombuffer")
    imports += under("jax", "device_put dlpack.from_dlpack _src.lax.lax.asarray")
    exports = under("jax", "device_get _src.array.ArrayImpl.__dlpack__")
    copying = under("jax.numpy", "array frombuffer")
    nesting = under("jax", "device_put device_get numpy.array numpy.asarray")
    compiled = ("jaxlib._jax.PjitFunction.__call__",)
    deleting = ("jax._src.array.ArrayImpl.delete",)
    copying_keywords: ClassVar = {"copy": True, "may_alias": False}
    immutable = True
    alignment = 64

    def parts(self, x: Any) -> Sequence[Part]:
        aval = x.aval
        try:
            address = x.unsafe_buffer_pointer()
        except Exception:  # It is being traced, has been deleted, or is on several devices.
            address = 0
        return [(address, name_of(aval.dtype), math.prod(aval.shape) * aval.dtype.itemsize)]

    def values(self, x: Any) -> Sequence[np.ndarray]:
        return [] if self.obstacle(x) else raw_view(self.parts(x)[0], x.shape)

    def signature(self, x: Any) -> tuple[Hashable, int]:
        aval = x.aval
        return (aval.dtype, type(x.sharding).__name__), math.prod(aval.shape) * aval.dtype.itemsize

    def obstacle(self, x: Any) -> str:
        if isinstance(x, self.loaded.core.Tracer):
            return "it becomes a constant of a function that is being traced"
        first, *others = x.sharding.device_set
        return f"the array is on the device {first}" if others or first.platform != "cpu" else ""

    def arrives_as(self, dtype: np.dtype[Any]) -> str:
        return name_of(self.loaded.dtypes.canonicalize_dtype(dtype))


class WatchedTensorFlow(Library):
    """TensorFlow."""

    name = module = "tensorflow"
    arrays = under("tensorflow", "Tensor Variable")
    _ops, _tensor = "tensorflow.python.ops", "tensorflow.python.framework.ops._EagerTensorBase"
    public_names: ClassVar = {
        f"{_ops}.variables.VariableMetaclass.__call__": "tensorflow.Variable",
        f"{_ops}.resource_variable_ops.ResourceVariable.numpy": "tensorflow.Variable.numpy",
        f"{_tensor}.numpy": "tensorflow.Tensor.numpy",
    }
    _variable, *_to_numpy = public_names
    imports = (_variable, *under("tensorflow", "constant convert_to_tensor"))
    imports += under("tensorflow.experimental", "numpy.array dlpack.from_dlpack")
    exports = (*_to_numpy, f"{_tensor}.__dlpack__", "tensorflow.experimental.dlpack.to_dlpack")
    copying = (*imports[:-1], *_to_numpy)
    immutable = True
    fatal = (Fatal(imports[-1:], "misaligned", 64, later=True),)

    def values(self, x: Any) -> Sequence[np.ndarray]:
        is_plain = x.dtype.is_numeric or x.dtype.is_bool
        is_eager = is_plain and hasattr(x, "_numpy") and "CPU" in x.backing_device
        return [x._numpy()] if is_eager else []

    def parts(self, x: Any) -> Sequence[Part]:
        size = (x.shape.num_elements() or 0) * x.dtype.size
        name = "object" if x.dtype == self.loaded.string else x.dtype.name
        return super().parts(x) or [(0, name, size)]

    def signature(self, x: Any) -> tuple[Hashable, int]:
        shape, dtype = x._shape_tuple(), x.dtype
        return (dtype, x.backing_device, bool(shape)), math.prod(shape) * dtype.size


class WatchedPandas(Library):
    """pandas."""

    name = module = "pandas"
    arrays = under("pandas", "Series DataFrame Index api.extensions.ExtensionArray")
    imports = copying = under("pandas", "Series.__init__ DataFrame.__init__ array")
    exports = under("pandas", "Series.to_numpy Series.values DataFrame.to_numpy DataFrame.values")
    nesting = ("pandas.DataFrame.__init__",)

    def _blocks(self, x: Any) -> list[Any]:
        """List the arrays that it is made of. Its public accessors would join them."""
        if hasattr(x, "_mgr"):
            return [each.values for each in x._mgr.blocks]
        return [getattr(x, "_values", x)]

    def values(self, x: Any) -> Sequence[np.ndarray]:
        return [self._numbers(block) for block in self._blocks(x)]

    def _numbers(self, block: Any) -> np.ndarray:
        if isinstance(block, np.ndarray):
            return block.T
        if block.dtype.kind in "iuf" and not hasattr(block, "sp_values"):
            return np.asarray(block.dropna(), block.dtype.numpy_dtype)
        return np.empty(0, object)

    def parts(self, x: Any) -> Sequence[Part]:
        return [self._part(block) for block in self._blocks(x)]

    def _part(self, block: Any) -> Part:
        plain = block if isinstance(block, np.ndarray) else vars(block).get("_data")
        plain = getattr(block, "_ndarray", None) if block.dtype.kind in "mM" else plain
        if isinstance(plain, np.ndarray):
            return part_of(plain)
        if hasattr(block, "_pa_array") and block._pa_array.num_chunks == 1:
            return WatchedArrow().parts(block._pa_array)[0]
        return 0, str(block.dtype), block.nbytes

    def obstacle(self, x: Any) -> str:
        special = (each for each in self._blocks(x) if not isinstance(each, np.ndarray))
        return next((f"it has a column of the dtype {each.dtype}" for each in special), "")


class WatchedPolars(Library):
    """Polars."""

    name = module = "polars"
    arrays = under("polars", "Series DataFrame")
    imports = under("polars", "Series.__init__ DataFrame.__init__ from_numpy")
    imports += under("polars", "from_arrow from_pandas")
    exports = under("polars.Series", "to_numpy to_torch to_jax to_pandas to_arrow")
    exports += under("polars.DataFrame", "to_numpy to_torch to_jax to_pandas to_arrow")
    copying = under("polars", "Series.to_torch DataFrame.to_torch DataFrame.to_pandas")
    copying_keywords: ClassVar = {"writable": True}
    nesting = ("polars.DataFrame.__init__",)
    immutable = has_handles = True

    def _columns(self, x: Any) -> list[Any]:
        return x.get_columns() if isinstance(x, self.loaded.DataFrame) else [x]

    def _element(self, column: Any) -> Any:
        dtype = column.dtype
        while isinstance(dtype, self.loaded.Array):
            dtype = dtype.inner
        return dtype

    def values(self, x: Any) -> Sequence[np.ndarray]:
        numeric = (each for each in self._columns(x) if self._is_plain(self._element(each)))
        return [(each.drop_nulls() if each.null_count() else each).to_numpy() for each in numeric]

    def _is_plain(self, dtype: Any) -> bool:
        return plain_name(dtype.base_type()) in np.sctypeDict and dtype.is_numeric()

    def parts(self, x: Any) -> Sequence[Part]:
        return [self._part(column) for column in self._columns(x)]

    def _part(self, column: Any) -> Part:
        dtype = self._element(column)
        if self._is_plain(dtype) and not self.obstacle(column):
            return part_of(column.to_numpy())
        name = plain_name(dtype.base_type()).replace("boolean", "bool")
        return 0, name, int(column.estimated_size())

    def obstacle(self, x: Any) -> str:
        columns = self._columns(x)
        if any(each.null_count() for each in columns):
            return "it has nulls"
        return "it is stored in chunks" if any(each.n_chunks() > 1 for each in columns) else ""


class WatchedArrow(Library):
    """Apache Arrow's arrays and tables."""

    name = module = "pyarrow"
    arrays = under("pyarrow", "Array ChunkedArray Table RecordBatch")
    imports = under("pyarrow", "array table record_batch Array.from_dlpack Table.from_pandas")
    imports += under("pyarrow", "Table.from_arrays Table.from_pydict RecordBatch.from_pandas")
    imports += under("pyarrow", "RecordBatch.from_arrays Array.from_pandas chunked_array")
    imports += under("pyarrow.FixedShapeTensorArray", "from_dlpack from_numpy_ndarray")
    exports = under("pyarrow", "Array.to_numpy ChunkedArray.to_numpy Array.__dlpack__")
    exports += under("pyarrow", "FixedShapeTensorArray.to_numpy_ndarray Table.to_pandas")
    nesting = under("pyarrow", "table record_batch chunked_array RecordBatch.from_arrays")
    nesting += under("pyarrow", "Table.from_arrays Table.from_pydict")
    immutable = has_handles = True
    fatal = tuple(
        Fatal(("pyarrow.FixedShapeTensorArray.from_dlpack",), trait)
        for trait in ("zero-dim", "empty")
    )

    def _chunks(self, x: Any) -> list[Any]:
        if hasattr(x, "columns") or hasattr(x, "chunks"):
            inner = x.columns if hasattr(x, "columns") else x.chunks
            return [chunk for each in inner for chunk in self._chunks(each)]
        x = getattr(x, "storage", x)
        return self._chunks(x.flatten()) if hasattr(x.type, "list_size") else [x]

    def _view(self, chunk: Any) -> np.ndarray | None:
        # `to_numpy` may import pandas.
        name, types = plain_name(chunk.type), self.loaded.types
        if not len(chunk) or not (types.is_integer(chunk.type) or types.is_floating(chunk.type)):
            return None
        return np.frombuffer(chunk.buffers()[1], name, chunk.offset + len(chunk))[chunk.offset :]

    def values(self, x: Any) -> Sequence[np.ndarray]:
        found = []
        for chunk in self._chunks(x):
            if (view := self._view(chunk)) is not None:
                if chunk.null_count:
                    bits = np.frombuffer(chunk.buffers()[0], "uint8")
                    valid = np.unpackbits(bits, bitorder="little")[chunk.offset :][: len(chunk)]
                    view = view[valid.astype(bool)]
                found.append(view)
        return found

    def parts(self, x: Any) -> Sequence[Part]:
        return [
            (0, plain_name(e.type), e.nbytes) if (view := self._view(e)) is None else part_of(view)
            for e in self._chunks(x)
        ]

    def obstacle(self, x: Any) -> str:
        return "it has nulls" if any(each.null_count for each in self._chunks(x)) else ""


class WatchedArrowTensor(Library):
    """Arrow's strided `Tensor`."""

    name, module = "pyarrow.Tensor", "pyarrow"
    arrays = ("pyarrow.Tensor",)
    imports = under("pyarrow.Tensor", "from_numpy from_dlpack")
    exports = under("pyarrow.Tensor", "to_numpy __dlpack__")

    def values(self, x: Any) -> Sequence[np.ndarray]:
        return [np.asarray(memoryview(x))]

    def is_read_only(self, x: Any) -> bool:
        return not x.is_mutable


class WatchedPillow(Library):
    """Pillow, which does not say where an image's memory is."""

    name, module = "pillow", "PIL.Image"
    arrays = ("PIL.Image.Image",)
    imports = under("PIL.Image", "fromarray frombuffer")

    def values(self, x: Any) -> Sequence[np.ndarray]:
        return []

    def parts(self, x: Any) -> Sequence[Part]:
        mode = self.loaded.ImageMode.getmode(x.mode)
        dtype = np.dtype(mode.typestr)
        return [(0, name_of(dtype), x.width * x.height * len(mode.bands) * dtype.itemsize)]

    def obstacle(self, x: Any) -> str:
        return f"Pillow keeps its own pixels for an image of the mode {x.mode}"

    def is_a_view(self, result: Any) -> bool:
        return bool(result.readonly)


class WatchedMlx(Library):
    """MLX."""

    name, module = "mlx", "mlx.core"
    arrays = ("mlx.core.array",)
    imports = under("mlx.core", "asarray from_dlpack array.__init__")
    copying = ("mlx.core.array.__init__",)

    def values(self, x: Any) -> Sequence[np.ndarray]:
        return [np.asarray(memoryview(x))]
