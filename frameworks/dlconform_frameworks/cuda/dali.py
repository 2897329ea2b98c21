"""NVIDIA DALI's TensorGPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from nvidia.dali.tensors import TensorGPU

from dlconform.adapter import CannotExpress, imports
from dlconform.cuda_adapter import CudaAdapter, download, on_device
from dlconform_frameworks.dali import Dali


class DaliCuda(CudaAdapter, Dali):
    """Drives DALI's TensorGPU.

    As on the CPU, a tensor is always compact, and wraps memory that something else made.
    """

    kernel_free = ("squeeze",)

    def make(self, values: np.ndarray) -> Any:
        return TensorGPU(on_device(values), device_id=0)

    def read(self, x: Any) -> np.ndarray:
        return download(x.data_ptr(), self.dtype(x), x.shape(), None)

    def read_in_order(self, x: Any) -> np.ndarray:
        return super().read(x.as_cpu())

    def dtype(self, x: Any) -> str:
        if x.dtype.name == "???":
            raise CannotExpress("the tensor has a type for which DALI has no name")
        return super().dtype(x)

    @imports("dlpack", "TensorGPU", takes="legacy-capsule")
    def tensor(self, x: Any) -> Any:
        return TensorGPU(x)

    @imports("cuda-array-interface", "TensorGPU")
    def tensor_of_interface(self, x: Any) -> Any:
        return TensorGPU(x)
