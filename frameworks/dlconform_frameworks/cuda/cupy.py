"""CuPy."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from dlconform.adapter import exports, imports, in_place, reshapes
from dlconform.cuda_adapter import CudaAdapter, download


class CuPy(CudaAdapter):
    """Adapts CuPy's arrays."""

    library = cupy
    kernel_free = ("zero", "copy_into", "flatten")
    stream_lifetime_caveat = "Interoperability, CUDA Stream Pointers"

    def make(self, values: np.ndarray) -> Any:
        # By way of a vector, since a scalar would take a kernel.
        return cupy.asarray(values.ravel()).reshape(values.shape)

    def make_on(self, values: np.ndarray, index: int) -> Any:
        with cupy.cuda.Device(index):
            return self.make(values)

    def make_managed(self, values: np.ndarray) -> Any:
        with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
            return self.make(values)

    def make_pooled(self, values: np.ndarray) -> Any:
        with cupy.cuda.using_allocator(cupy.cuda.malloc_async):
            return self.make(values)

    def bytes_in_use(self) -> int:
        return int(cupy.get_default_memory_pool().used_bytes())

    def read(self, x: Any) -> np.ndarray:
        return download(x.data.ptr, x.dtype, x.shape, x.strides)

    def compute(self, x: Any) -> Any:
        return x + 1

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        return x[*index, ...]

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        return x.transpose(axes)

    def broadcast(self, x: Any, shape: tuple[int, ...]) -> Any:
        return cupy.broadcast_to(x, shape)

    def stream(self, handle: int) -> Any:
        defaults = {1: cupy.cuda.Stream.null, 2: cupy.cuda.Stream.ptds}
        return defaults.get(handle) or cupy.cuda.ExternalStream(handle)

    def new_stream(self) -> Any:
        return cupy.cuda.Stream(non_blocking=True)

    def use_stream(self, stream: Any) -> None:
        stream.use()

    def copy(self, target: Any, source: Any) -> None:
        cupy.copyto(target, source)

    @imports("dlpack", "from_dlpack", keywords=("copy", "device"))
    def from_dlpack(self, x: Any, **keywords: Any) -> Any:
        return cupy.from_dlpack(x, **keywords)

    @imports("cuda-array-interface", "asarray", takes="any-object", keywords=("copy",))
    def asarray(self, x: Any, **keywords: Any) -> Any:
        return cupy.asarray(x, **keywords)

    @imports(
        "cuda-array-interface",
        "array",
        takes="any-object",
        keywords=("copy",),
        use="copies",
        minor=True,
    )
    def array(self, x: Any, **keywords: Any) -> Any:
        return cupy.array(x, **keywords)

    @imports("dlpack", "fromDlpack", takes="legacy-capsule", minor=True)
    def from_capsule(self, capsule: Any) -> Any:
        return cupy.fromDlpack(capsule)

    @exports("dlpack", "toDlpack", gives="legacy-capsule", minor=True)
    def to_capsule(self, x: Any) -> Any:
        return x.toDlpack()

    @in_place
    def add(self, x: Any) -> None:
        x += 1

    @in_place
    def zero(self, x: Any) -> None:
        x.fill(0)

    @in_place
    def copy_into(self, x: Any) -> None:
        cupy.copyto(x, self.make(np.full(x.shape, 7, x.dtype)))

    @in_place
    def out(self, x: Any) -> None:
        cupy.multiply(x, 2, out=x)

    @reshapes
    def flatten(self, x: Any) -> None:
        x.shape = (x.size,)
