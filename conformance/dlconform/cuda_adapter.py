"""The adapter interface for a framework's arrays on a CUDA device."""

from __future__ import annotations

from typing import Any

import numpy as np

from dlconform.adapter import CUDA_INTERFACE, Adapter, exports
from dlconform.reference.cuda import driver
from dlconform.reference.cuda_peers import OnlyCudaInterface, download, on_device

__all__ = ["CudaAdapter", "download", "on_device"]


class CudaAdapter(Adapter):
    """An adapter whose `make` gives arrays on the first device.

    `stream` and `copy` let the stream rules queue work. Without them the framework is tested only
    as a consumer there, through `read_in_order`.
    """

    #: Those of `compute` and the marked operations that launch no kernel. The simulation runs
    #: no kernels, so it leaves out the rest.
    kernel_free: tuple[str, ...] = ()
    #: Where its documentation says that a stream must be kept alive by the user, if it does.
    stream_lifetime_caveat = ""

    def wait(self, x: Any) -> None:
        driver("cuCtxSynchronize")

    def read_in_order(self, x: Any) -> np.ndarray:
        """Read `x` by the framework's own means, which wait for nothing but its own work."""
        return self.read(x)

    def stream(self, handle: int) -> Any:
        """Wrap a stream's handle. 1 is the legacy default stream, and 2 the per-thread one."""
        raise NotImplementedError

    def new_stream(self) -> Any:
        """Return a stream that the framework makes and owns."""
        raise NotImplementedError

    def use_stream(self, stream: Any) -> None:
        """Make `stream` the current one, in a framework that has such a thing."""
        raise NotImplementedError

    def bind(self, x: Any, stream: Any) -> Any:
        """Return `x` with `stream` as its own, in a framework whose arrays each have one."""
        raise NotImplementedError

    def copy(self, target: Any, source: Any) -> None:
        """Queue a copy between two compact arrays, and return without waiting for it."""
        raise NotImplementedError

    @exports(CUDA_INTERFACE, "__cuda_array_interface__")
    def export_cuda_interface(self, x: Any) -> Any:
        return OnlyCudaInterface(x)
