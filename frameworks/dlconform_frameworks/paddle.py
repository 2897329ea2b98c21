"""PaddlePaddle, in dynamic-graph mode."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle

from dlconform.adapter import (
    Adapter,
    computes,
    everyday,
    exports,
    imports,
    in_place,
    promises,
    reshapes,
    source,
    unexportable,
)


class Paddle(Adapter):
    """Adapts PaddlePaddle's tensors."""

    library = paddle

    def make(self, values: np.ndarray) -> Any:
        return paddle.to_tensor(values)

    def read(self, x: Any) -> np.ndarray:
        return np.array(x.numpy())

    def make_bits(self, bits: np.ndarray, dtype: str) -> Any:
        return paddle.to_tensor(bits.view(f"i{bits.itemsize}")).view(getattr(paddle, dtype))

    def device(self, x: Any) -> Any:
        return x.place

    def compute(self, x: Any) -> Any:
        return x + 1

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        return x[index]

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        return x.transpose(axes)

    @imports("dlpack", "from_dlpack", keywords=("copy", "device"))
    @imports("dlpack", "from_dlpack(capsule)", takes="capsule")
    def from_dlpack(self, x: Any, **keywords: Any) -> Any:
        return paddle.from_dlpack(x, **keywords)

    if not hasattr(paddle, "from_dlpack"):  # Earlier releases have only this, for capsules.

        @imports("dlpack", "utils.dlpack.from_dlpack", takes="legacy-capsule")
        def from_capsule(self, capsule: Any) -> Any:
            return paddle.utils.dlpack.from_dlpack(capsule)

    @promises(converts="dtype")
    @imports("array-interface", "to_tensor", takes="ndarray", use="copies")
    def to_tensor(self, x: Any, **keywords: Any) -> Any:
        return paddle.to_tensor(x, **keywords)

    @imports("array-interface", "from_numpy", takes="ndarray", minor=True)
    def from_numpy(self, x: Any) -> Any:
        return paddle.from_numpy(x)

    @imports("array-interface", "assign", takes="ndarray", use="copies", minor=True)
    def assign(self, x: Any) -> Any:
        return paddle.assign(x)

    @exports("array-interface", "numpy", minor=True)
    def to_numpy(self, x: Any) -> Any:
        return x.numpy()

    @source
    def imported(self, values: np.ndarray) -> Any:
        return paddle.from_dlpack(values)

    @exports("dlpack", "to_dlpack", gives="legacy-capsule")
    def to_dlpack(self, x: Any) -> Any:
        return paddle.utils.dlpack.to_dlpack(x)

    @in_place
    def add(self, x: Any) -> None:
        x.add_(paddle.ones_like(x))

    @in_place
    def set_item(self, x: Any) -> None:
        x[...] = 7

    @in_place
    def fill(self, x: Any) -> None:
        x.fill_(9)

    @reshapes
    def unsqueeze(self, x: Any) -> None:
        x.unsqueeze_(0)

    @unexportable
    def with_gradient(self, x: Any) -> Any:
        x.stop_gradient = False
        return x

    @everyday
    def trainable(self, values: np.ndarray) -> Any:
        return paddle.to_tensor(values, stop_gradient=False)

    @computes
    def total(self, x: Any) -> Any:
        return x.sum()

    @computes
    def inverse(self, x: Any) -> Any:
        return ~x

    @computes
    def as_floats(self, x: Any) -> Any:
        return x.astype("float32")
