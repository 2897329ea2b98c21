"""PyTorch on CUDA."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from dlconform.adapter import imports, in_place
from dlconform.cuda_adapter import CudaAdapter, download
from dlconform_frameworks.torch import Torch


class TorchCuda(CudaAdapter, Torch):
    """Adapts PyTorch's tensors on a GPU."""

    kernel_free = ("copy_into", "transpose", "unsqueeze", "resize", "with_gradient")

    def make(self, values: np.ndarray) -> Any:
        return torch.tensor(values).cuda()

    def make_on(self, values: np.ndarray, index: int) -> Any:
        return torch.tensor(values).cuda(index)

    def make_pinned(self, values: np.ndarray) -> Any:
        return torch.tensor(values).pin_memory()

    def bytes_in_use(self) -> int:
        return int(torch.cuda.memory_allocated())

    def read(self, x: Any) -> np.ndarray:
        if not x.is_cuda:
            return super().read(x)
        x = x.resolve_conj().resolve_neg()
        strides = [x.element_size() * stride for stride in x.stride()]
        return download(x.data_ptr(), self.dtype(x), x.shape, strides)

    def make_bits(self, bits: np.ndarray, dtype: str) -> Any:
        return self.make(bits).view(getattr(torch, dtype))

    def read_bits(self, x: Any) -> np.ndarray:
        return self.read(x.view(torch.uint8))

    def stream(self, handle: int) -> Any:
        return torch.cuda.default_stream() if handle == 1 else torch.cuda.ExternalStream(handle)

    def new_stream(self) -> Any:
        return torch.cuda.Stream()

    def use_stream(self, stream: Any) -> None:
        torch.cuda.set_stream(stream)

    def copy(self, target: Any, source: Any) -> None:
        target.copy_(source)

    @imports("cuda-array-interface", "as_tensor", takes="any-object", keywords=("device",))
    def as_cuda_tensor(self, x: Any, **keywords: Any) -> Any:
        return torch.as_tensor(x, **keywords)

    @imports("cuda-array-interface", "asarray", takes="any-object", keywords=("copy", "device"))
    def as_cuda_array(self, x: Any, **keywords: Any) -> Any:
        return torch.asarray(x, **keywords)

    @in_place
    def copy_into(self, x: Any) -> None:
        x.copy_(torch.full_like(x, 7, device="cpu"))
