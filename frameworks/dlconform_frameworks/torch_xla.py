"""PyTorch/XLA, on its CPU back end."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch
import torch_xla
import torch_xla.utils.dlpack

from dlconform.adapter import Adapter, exports, imports, in_place


def xla_device() -> Any:
    """Return XLA's device for the CPU."""
    os.environ["PJRT_DEVICE"] = "CPU"
    return torch_xla.device()


class TorchXla(Adapter):
    """Drives PyTorch/XLA.

    Operations are recorded and run later, and each view is a new buffer by then.
    """

    library = torch_xla

    def make(self, values: np.ndarray) -> Any:
        x = torch.tensor(values).to(xla_device())
        self.wait(x)
        return x

    def read(self, x: Any) -> np.ndarray:
        return np.array(x.cpu().numpy())

    def make_bits(self, bits: np.ndarray, dtype: str) -> Any:
        x = torch.tensor(bits).view(getattr(torch, dtype)).to(xla_device())
        self.wait(x)
        return x

    def read_bits(self, x: Any) -> np.ndarray:
        return np.array(x.cpu().view(torch.uint8).numpy())

    def compute(self, x: Any) -> Any:
        return x + 1

    def wait(self, x: Any) -> None:
        torch_xla.sync(wait=True)

    @imports("dlpack", "from_dlpack")
    @imports("dlpack", "from_dlpack(capsule)", takes="legacy-capsule")
    def from_dlpack(self, x: Any) -> Any:
        xla_device()
        return torch_xla.utils.dlpack.from_dlpack(x)

    def export_dlpack(self, x: Any, **keywords: Any) -> Any:
        """Hide the route.

        An XLA tensor inherits `__dlpack__` from PyTorch, where it always raises.
        """
        raise NotImplementedError

    @exports("dlpack", "to_dlpack", gives="legacy-capsule")
    def to_dlpack(self, x: Any) -> Any:
        return torch_xla.utils.dlpack.to_dlpack(x)

    @in_place
    def add(self, x: Any) -> None:
        x += 1

    @in_place
    def set_item(self, x: Any) -> None:
        x[0] = 7
