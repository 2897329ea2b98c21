import gc
import weakref

import numpy as np
import pytest

from .marks import seen_in, shows, simulated
from .raw import Producer
from .streams import Interface, call, made, read, use_device

pytest.importorskip("jax_cuda13_plugin")
jax, jnp = pytest.importorskip("jax"), pytest.importorskip("jax.numpy")


def started():
    jax.devices("cuda")
    use_device(0)


@shows("jax", "streams.import.interface-stream", "stale")
@seen_in(jax, "0.10.2")
@simulated
def test_the_per_thread_stream_of_an_interface_is_ignored():
    started()
    pending = Interface(stream=2)
    assert jnp.asarray(pending).tolist() == [0]
    call("cuCtxSynchronize")
    assert jnp.asarray(pending).tolist() == [1]


@shows("jax", "streams.import.second-device", "device-changed")
@seen_in(jax, "0.10.2")
@simulated
def test_an_exchange_on_device_1_leaves_that_device_current():
    x = jax.device_put(1.0, jax.devices("cuda")[1]).block_until_ready()
    use_device(0)
    jnp.from_dlpack(x)
    assert made("cuCtxGetDevice") == 1


@shows("jax", "dtype.import.byte-order", "wrong-values")
@seen_in(jax, "0.10.2")
@simulated
def test_the_byte_order_of_a_cuda_array_interface_is_ignored():
    started()
    big_endian = Interface(stream=1, typestr=">i4")
    call("cuCtxSynchronize")
    assert jnp.asarray(big_endian).tolist() == [1]  # Its bytes are 1, 0, 0, 0, which is 2**24.


@shows("jax", "ownership.import.no-early-release", "early-release")
@seen_in(jax, "0.10.2")
@simulated
def test_an_import_shares_the_memory_of_an_interface_and_lets_its_owner_go():
    started()
    owner = Interface(stream=1)
    address, alive = owner.__cuda_array_interface__["data"][0], weakref.ref(owner)
    imported = jnp.asarray(owner).block_until_ready()
    del owner
    gc.collect()
    assert (imported.unsafe_buffer_pointer(), alive()) == (address, None)


@shows("jax", "ownership.export.storage-stable", "freed:delete")
@seen_in(jax, "0.10.2")
@simulated
def test_delete_frees_the_memory_that_an_interface_describes():
    started()
    x = jax.device_put(np.ones(1024, "int32")).block_until_ready()
    address = x.__cuda_array_interface__["data"][0]
    assert read(address, 1) == 1
    x.delete()
    others = [jax.device_put(np.full(1024, 7, "int32")).block_until_ready() for _ in range(4)]
    assert others and read(address, 1) == 7


@shows("jax", "streams.export.interface-stream", "no-stream")
@seen_in(jax, "0.10.2")
@simulated
def test_the_interface_names_no_stream_though_a_copy_is_pending():
    started()
    x = jax.device_put(np.ones(1, "int32")).block_until_ready()
    interface = jax.device_put(x, may_alias=False).__cuda_array_interface__
    assert (interface["version"], interface.get("stream")) == (2, None)


@shows("jax", "protocol.import.mask", "ignored")
@seen_in(jax, "0.10.2")
@simulated
def test_a_mask_is_ignored_and_read_only_data_leaves_in_a_capsule_with_no_flag():
    started()
    offer = Interface(stream=1)
    interface = offer.__cuda_array_interface__
    interface |= {"data": (interface["data"][0], True), "mask": Interface(stream=1)}
    assert '"dltensor"' in repr(jnp.asarray(offer).__dlpack__(max_version=(1, 0)))


@shows("jax", "streams.import.managed", "refused")
@seen_in(jax, "0.10.2")
@simulated
def test_managed_memory_is_refused():
    managed = Producer(None)
    managed.__dlpack_device__ = lambda: (13, 0)
    with pytest.raises(TypeError, match="unsupported device type"):
        jnp.from_dlpack(managed)


@seen_in(jax, "0.10.2")
@simulated
def test_a_misaligned_import_is_accepted_and_then_cannot_be_used():
    started()
    offer = Interface(stream=1)
    offer.__cuda_array_interface__["data"] = made("cuMemAlloc_v2", 8) + 4, False
    imported = jnp.asarray(offer)
    with pytest.raises(jax.errors.JaxRuntimeError, match="must be a multiple of"):
        jnp.copy(imported).block_until_ready()
