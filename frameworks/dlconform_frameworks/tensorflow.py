"""TensorFlow, in eager mode."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from dlconform.adapter import (
    Adapter,
    computes,
    everyday,
    exports,
    imports,
    moves_storage,
    only_reads,
    out_of_place,
    promises,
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

    def meaning(self, x: Any) -> Any:
        return x.to_list() if isinstance(x, tf.RaggedTensor) else self.read(x).tolist()

    def dtype(self, x: Any) -> str:
        return str(x.dtype.name)

    def compute(self, x: Any) -> Any:
        return x + 1

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        return x[index]

    @imports("dlpack", "from_dlpack", takes="legacy-capsule")
    def from_dlpack(self, capsule: Any) -> Any:
        return tf.experimental.dlpack.from_dlpack(capsule)

    @promises(converts="dtype")
    @imports("array-interface", "convert_to_tensor", takes="ndarray", use="copies")
    @imports("array-method", "convert_to_tensor", takes="any-object", use="copies")
    def convert_to_tensor(self, x: Any, **keywords: Any) -> Any:
        return tf.convert_to_tensor(x, **keywords)

    @promises(converts="dtype")
    @imports("array-interface", "constant", takes="ndarray", use="copies", minor=True)
    def constant(self, x: Any, **keywords: Any) -> Any:
        return tf.constant(x, **keywords)

    @promises(always_copies={"copy": True}, converts="dtype")
    @imports("array-interface", "numpy.array", takes="ndarray", use="copies", minor=True)
    def numpy_array(self, x: Any, **keywords: Any) -> Any:
        return tf.experimental.numpy.array(x, **keywords)

    @imports("array-interface", "Variable", takes="ndarray", use="copies", minor=True)
    def through_variable(self, x: Any) -> Any:
        return tf.Variable(x).value()

    @imports("array-interface", "function", takes="ndarray", use="copies", minor=True)
    def through_function(self, x: Any) -> Any:
        return tf.function(tf.identity, autograph=False)(x)

    @imports("array-interface", "numpy_function", takes="ndarray", minor=True)
    def from_callback(self, x: Any) -> Any:
        return tf.numpy_function(lambda: x, [], tf.as_dtype(x.dtype))

    @source
    def imported(self, values: np.ndarray) -> Any:
        return tf.experimental.dlpack.from_dlpack(values.__dlpack__())

    @source
    def of_variable(self, values: np.ndarray) -> Any:
        return tf.Variable(values).value()

    @exports("dlpack", "to_dlpack", gives="legacy-capsule")
    def to_dlpack(self, x: Any) -> Any:
        return tf.experimental.dlpack.to_dlpack(x)

    @exports("array-interface", "numpy", minor=True)
    def to_numpy(self, x: Any) -> Any:
        return x.numpy()

    @exports("array-interface", "numpy_function", minor=True)
    def to_callback(self, x: Any) -> Any:
        given: list[Any] = []
        tf.numpy_function(given.append, [x], [])
        return given[0]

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

    @everyday
    def variable(self, values: np.ndarray) -> Any:
        return tf.Variable(values)

    @everyday
    def ragged(self, values: np.ndarray) -> Any:
        return tf.RaggedTensor.from_tensor(values)

    @computes
    def total(self, x: Any) -> Any:
        return tf.reduce_sum(x)

    @computes
    def inverse(self, x: Any) -> Any:
        return tf.logical_not(x)

    @computes
    def as_floats(self, x: Any) -> Any:
        return tf.cast(x, tf.float32)

    @computes
    def selection(self, x: Any) -> Any:
        return tf.where(x, 3, 5)

    @only_reads
    def serialise(self, x: Any) -> Any:
        return tf.io.serialize_tensor(x)
