"""JAX on CUDA. It chooses its own streams."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dlconform.adapter import imports
from dlconform.cuda_adapter import CudaAdapter
from dlconform_frameworks.jax import Jax


class JaxCuda(CudaAdapter, Jax):
    """Adapts JAX's arrays on a GPU."""

    platforms = "cuda,cpu"
    kernel_free = ("delete",)

    def make(self, values: np.ndarray) -> Any:
        return self.make_on(values, 0)

    def make_on(self, values: np.ndarray, index: int) -> Any:
        # The upload starts from a pool of threads, so synchronising the device could miss it.
        return jax.device_put(values, jax.devices("cuda")[index]).block_until_ready()

    def make_pinned(self, values: np.ndarray) -> Any:
        pinned = jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host")
        return jax.device_put(values, pinned).block_until_ready()

    def duplicate(self, x: Any) -> Any:
        return jax.device_put(x, may_alias=False)

    def bytes_in_use(self) -> int:
        return int(jax.devices("cuda")[0].memory_stats()["bytes_in_use"])

    def wait(self, x: Any) -> None:
        x.block_until_ready()

    @imports("cuda-array-interface", "asarray", takes="any-object", keywords=("copy",))
    def as_cuda_array(self, x: Any, **keywords: Any) -> Any:
        return jnp.asarray(x, **keywords)
