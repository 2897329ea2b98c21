"""Apache TVM: its runtime tensor, and compiled kernels as consumers."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import ml_dtypes
import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from dlconform.adapter import CannotExpress, exports, imports, in_place
from dlconform.reference.structs import capsule_pointer
from dlconform_frameworks.tvm_ffi import TvmFfi

Shape = tuple[int, ...]

#: Compiling takes a second at rank 32, and so long at 64 that it would pass for a hang.
MAX_KERNEL_RANK = 8


@functools.cache
def copy_kernel(dtype: str, rank: int, strided: bool) -> Any:
    """Compile `kernel(source, result)` for any extents, and with `strided` for any strides."""
    shape, steps, index = ([tirx.Var(f"{v}{i}", "int64") for i in range(rank)] for v in "nsi")
    source = tirx.decl_buffer(shape, dtype, "source", strides=steps if strided else None)
    result = tirx.decl_buffer(shape, dtype, "result")
    body = tirx.BufferStore(result, tirx.BufferLoad(source, index), index)
    for axis in reversed(range(rank)):
        body = tirx.For(index[axis], tirx.const(0, "int64"), shape[axis], tirx.ForKind.SERIAL, body)
    function = tirx.PrimFunc([source, result], body).with_attr("global_symbol", "main")
    return tvm.compile(function, target="llvm")


def run_kernel(source: Any, dtype: str, shape: Shape, strided: bool = False) -> Any:
    """Pass an array through a compiled kernel that copies it."""
    if len(shape) > MAX_KERNEL_RANK:
        raise CannotExpress("no kernel is compiled for such a rank")
    if dtype.startswith("float4"):
        raise CannotExpress("a kernel copies 4-bit floats by converting them, not bit for bit")
    result = tvm.runtime.empty(shape, dtype)
    copy_kernel(dtype, len(shape), strided)(source, result)
    return result


class Tvm(TvmFfi):
    """Drives TVM.

    A kernel has no arrays of its own, so each one copies its argument to a runtime tensor.
    """

    library = tvm
    built_on = tvm_ffi
    #: That route is tvm-ffi's, and takes layouts that the runtime tensor never has.
    convert = None  # type: ignore[assignment]

    def make(self, values: np.ndarray) -> Any:
        return tvm.runtime.tensor(values)

    def read(self, x: Any) -> np.ndarray:
        self.dtype(x)  # Raises for a dtype that TVM cannot show.
        return np.asarray(x.numpy())

    def make_bits(self, bits: np.ndarray, dtype: str) -> Any:
        return self.make(bits.view(getattr(ml_dtypes, dtype)))

    @imports("dlpack", "from_dlpack")
    @imports("dlpack", "from_dlpack(capsule)", takes="capsule")
    def from_dlpack(self, x: Any) -> Any:
        return tvm.runtime.from_dlpack(x)

    @imports("dlpack", "kernel", use="calls")
    def kernel(self, x: Any, dtype: str, shape: Shape) -> Any:
        return run_kernel(x, dtype, shape)

    @imports("dlpack", "kernel(DLTensor*)", takes="legacy-capsule", use="borrows")
    def borrowing_kernel(self, capsule: Any, dtype: str, shape: Shape) -> Any:
        tensor = ctypes.c_void_p(capsule_pointer(capsule, b"dltensor"))
        return run_kernel(tensor, dtype, shape)

    @imports("dlpack", "kernel(strided)", use="calls")
    def strided_kernel(self, x: Any, dtype: str, shape: Shape) -> Any:
        return run_kernel(x, dtype, shape, strided=True)

    @imports("array-interface", "tensor", takes="ndarray", use="copies", minor=True)
    def tensor(self, x: Any) -> Any:
        return tvm.runtime.tensor(x)

    @exports("array-interface", "numpy", minor=True)
    def to_numpy(self, x: Any) -> Any:
        return x.numpy()

    @in_place
    def copy_into(self, x: Any) -> None:
        x.copyfrom(np.zeros(x.shape, str(x.dtype)))
