"""JAX on CUDA. It chooses its own streams, so the stream rules test it as a consumer only."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dlconform.adapter import imports
from dlconform.cuda_adapter import CudaAdapter
from dlconform_frameworks.jax import Jax


class JaxCuda(CudaAdapter, Jax):
    platforms = "cuda,cpu"

    def make(self, values: np.ndarray) -> Any:
        return jax.device_put(values, jax.devices("cuda")[0])

    def wait(self, x: Any) -> None:
        x.block_until_ready()

    @imports("cuda-array-interface", "asarray", takes="any-object", keywords=("copy",))
    def as_cuda_array(self, x: Any, **keywords: Any) -> Any:
        return jnp.asarray(x, **keywords)
