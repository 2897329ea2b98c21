"""TensorFlow on CUDA. It chooses its own streams, and takes only bare capsules."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from dlconform.cuda_adapter import CudaAdapter
from dlconform_frameworks.tensorflow import TensorFlow, dtype_named

# The simulation cannot run it, so it has not been seen to work.
ONLY_IF_NAMED = True


class TensorFlowCuda(CudaAdapter, TensorFlow):
    """Adapts TensorFlow's tensors on a GPU."""

    def make(self, values: np.ndarray) -> Any:
        with tf.device("GPU:0"):
            x = tf.identity(tf.constant(values))
        if "GPU" not in x.backing_device:  # It keeps some types, such as int32, on the host.
            raise TypeError(f"a {values.dtype} tensor is placed on {x.backing_device}")
        return x

    def make_bits(self, bits: np.ndarray, dtype: str) -> Any:
        return self.make(bits.view(dtype_named(dtype).as_numpy_dtype))

    def wait(self, x: Any) -> None:
        tf.test.experimental.sync_devices()
