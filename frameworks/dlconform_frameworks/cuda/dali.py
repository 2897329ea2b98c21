"""NVIDIA DALI's TensorGPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from nvidia.dali.tensors import TensorCPU, TensorGPU

from dlconform.adapter import imports
from dlconform.cuda_adapter import CudaAdapter
from dlconform_frameworks.dali import Dali


class DaliCuda(CudaAdapter, Dali):
    keeps_values = False

    def make(self, values: np.ndarray) -> Any:
        return TensorCPU(values)._as_gpu()  # Outside a pipeline there is no other way up.

    def read(self, x: Any) -> np.ndarray:
        return super().read(x.as_cpu())

    @imports("dlpack", "TensorGPU", takes="legacy-capsule")
    @imports("cuda-array-interface", "TensorGPU")
    def tensor(self, x: Any) -> Any:
        return TensorGPU(x)
