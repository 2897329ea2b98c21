"""What the adapters of the two C++ extensions share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dlconform.adapter import Adapter, CannotExpress, exports, in_place


def viewed(x: Any, take: Callable[[np.ndarray], np.ndarray]) -> Any:
    """Take the view that `take` gives of a NumPy array with the same layout."""
    model = np.lib.stride_tricks.as_strided(np.empty(1, "uint8"), x.shape, x.strides)
    view = take(model)
    return x.view(view.ctypes.data - model.ctypes.data, view.shape, view.strides)


class HeldArrays(Adapter):
    """Drives an extension whose arrays are the struct of held.h."""

    def read(self, x: Any) -> np.ndarray:
        if self.dtype(x) not in np.sctypeDict:
            raise CannotExpress("NumPy has no such dtype")
        return np.frombuffer(x.tobytes(), self.dtype(x)).reshape(x.shape).copy()

    def freeze(self, x: Any) -> None:
        x.read_only = True

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        return viewed(x, lambda model: model[(*index, ...)])

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        return viewed(x, lambda model: model.transpose(axes))

    def broadcast(self, x: Any, shape: tuple[int, ...]) -> Any:
        return viewed(x, lambda model: np.broadcast_to(model, shape))

    @exports("array-interface", "numpy")
    def to_numpy(self, x: Any) -> Any:
        return x.numpy()

    @in_place
    def clear(self, x: Any) -> None:
        x.clear()
