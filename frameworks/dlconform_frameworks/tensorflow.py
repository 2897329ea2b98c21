"""TensorFlow, in eager mode."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from dlconform.adapter import (
    Adapter,
    exports,
    imports,
    moves_storage,
    out_of_place,
    source,
    unexportable,
)


def dtype_named(name: str) -> Any:
    """Look up a dtype, which may be an experimental one."""
    return getattr(tf, name, None) or getattr(tf.dtypes.experimental, name)


class TensorFlow(Adapter):
    """Adapts TensorFlow's eager tensors."""

    library = tf
    immutable = True

    def make(self, values: np.ndarray) -> Any:
        return tf.constant(values)

    def read(self, x: Any) -> np.ndarray:
        return np.array(x.numpy())

    def make_bits(self, bits: np.ndarray, dtype: str) -> Any:
        return tf.constant(bits.view(dtype_named(dtype).as_numpy_dtype))

    def dtype(self, x: Any) -> str:
        return str(x.dtype.name)

    def compute(self, x: Any) -> Any:
        return x + 1

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        return x[index]

    @imports("dlpack", "from_dlpack", takes="legacy-capsule")
    def from_dlpack(self, capsule: Any) -> Any:
        return tf.experimental.dlpack.from_dlpack(capsule)

    @imports("array-interface", "convert_to_tensor", takes="ndarray", use="copies")
    @imports("array-method", "convert_to_tensor", takes="any-object", use="copies")
    def convert_to_tensor(self, x: Any) -> Any:
        return tf.convert_to_tensor(x)

    @source
    def imported(self, values: np.ndarray) -> Any:
        return tf.experimental.dlpack.from_dlpack(values.__dlpack__())

    @source
    def of_variable(self, values: np.ndarray) -> Any:
        return tf.Variable(values).value()

    @exports("dlpack", "to_dlpack", gives="legacy-capsule")
    def to_dlpack(self, x: Any) -> Any:
        return tf.experimental.dlpack.to_dlpack(x)

    # A variable cannot be exported. Its updates matter where it may adopt a tensor's memory.

    @out_of_place
    @moves_storage
    def update_variable(self, x: Any) -> Any:
        variable, step = tf.Variable(x), tf.ones_like(x)
        del x
        return variable.assign_add(step)

    @unexportable
    def as_strings(self, x: Any) -> Any:
        return tf.strings.as_string(x)
