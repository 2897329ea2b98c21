"""NVIDIA DALI's dynamic mode, in which operators are called one by one."""

from __future__ import annotations

from typing import Any

import numpy as np
import nvidia.dali.experimental.dynamic as ndd
from nvidia import dali

from dlconform.adapter import Adapter, CannotExpress, imports, promises


def wrapped_by_dali(values: np.ndarray) -> Any:
    """Make a tensor with no copy. Before 2.0 a copy asks for a GPU, even where there is none."""
    if not values.size:
        raise CannotExpress("this release wraps no empty array")
    return ndd.as_tensor(values)


class DaliDynamic(Adapter):
    """Adapts the tensors of DALI's dynamic mode."""

    library = dali

    def make(self, values: np.ndarray) -> Any:
        return wrapped_by_dali(values) if dali.__version__.startswith("1.") else ndd.tensor(values)

    def read(self, x: Any) -> np.ndarray:
        return np.array(x)

    def dtype(self, x: Any) -> str:
        return str(np.dtype(dali.types.to_numpy_type(x.dtype.type_id)))

    def dtype_argument(self, name: str) -> Any:
        return getattr(ndd, name)

    def compute(self, x: Any) -> Any:
        return (x + 1).evaluate()

    def wait(self, x: Any) -> None:
        x.evaluate()

    @promises(converts="dtype")
    @imports("dlpack", "as_tensor", takes="any-object")
    @imports("array-interface", "as_tensor", takes="any-object", minor=True)
    @imports("buffer", "as_tensor", takes="any-object", minor=True)
    @imports("array-method", "as_tensor", takes="any-object", minor=True)
    def as_tensor(self, x: Any, **keywords: Any) -> Any:
        return ndd.as_tensor(x, **keywords)

    @promises(converts="dtype")
    @imports("dlpack", "tensor", takes="any-object", use="copies")
    def tensor(self, x: Any, **keywords: Any) -> Any:
        return ndd.tensor(x, **keywords)

    @promises(always_copies={"copy": True}, converts="dtype")
    @imports("dlpack", "Tensor", takes="any-object", minor=True)
    def construct(self, x: Any, **keywords: Any) -> Any:
        return ndd.Tensor(x, **keywords)

    @promises(converts="dtype")
    @imports("dlpack", "as_batch", takes="any-object", minor=True)
    def as_batch(self, x: Any, **keywords: Any) -> Any:
        return ndd.as_batch([x], **keywords).tensors[0]

    @promises(always_copies={"copy": True}, converts="dtype")
    @imports("dlpack", "Batch", takes="any-object", minor=True)
    def batch(self, x: Any, **keywords: Any) -> Any:
        return ndd.Batch([x], **keywords).tensors[0]
