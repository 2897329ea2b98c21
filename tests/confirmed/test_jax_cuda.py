import pytest

from .marks import seen_in, simulated, unpublished
from .streams import Interface, call, made, use_device

pytest.importorskip("jax_cuda13_plugin")
jax, jnp = pytest.importorskip("jax"), pytest.importorskip("jax.numpy")


def started():
    jax.devices("cuda")
    use_device(0)


@unpublished("jax", "streams.import.interface-stream", "stale")
@seen_in(jax, "0.10.2")
@simulated
def test_the_per_thread_stream_of_an_interface_is_ignored():
    started()
    pending = Interface(stream=2)
    assert jnp.asarray(pending).tolist() == [0]
    call("cuCtxSynchronize")
    assert jnp.asarray(pending).tolist() == [1]


@unpublished("jax", "streams.import.second-device", "device-changed")
@seen_in(jax, "0.10.2")
@simulated
def test_an_exchange_on_device_1_leaves_that_device_current():
    x = jax.device_put(1.0, jax.devices("cuda")[1]).block_until_ready()
    use_device(0)
    jnp.from_dlpack(x)
    assert made("cuCtxGetDevice") == 1


@seen_in(jax, "0.10.2")
@simulated
def test_the_byte_order_of_a_cuda_array_interface_is_ignored():
    started()
    big_endian = Interface(stream=1, typestr=">i4")
    call("cuCtxSynchronize")
    assert jnp.asarray(big_endian).tolist() == [1]  # Its bytes are 1, 0, 0, 0, which is 2**24.
