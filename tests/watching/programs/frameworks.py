"""A line's comment gives its outcome, and then any hazard. Other lines must have no hazard."""

import gc
import os
import pickle
import tempfile
import warnings
import weakref
from multiprocessing import shared_memory

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
import torch
from jax.numpy import asarray
from torch import from_numpy

warnings.simplefilter("ignore")
ids, small = np.array([1, 2**40]), np.arange(4)
noise = np.random.default_rng(0).normal(size=100)


def aligned(past=0):
    block = np.zeros(64, "float32")
    return block[(past - block.ctypes.data) % 64 // 4 :][:16]


def frozen():
    array = np.zeros(4, "float32")
    array.flags.writeable = False
    return array


def sharing_and_copying():
    tensor = from_numpy(small.copy())  # shared
    tensor += 1
    tensor.numpy()[0] = 5  # shared
    np.asarray(tensor)  # shared
    np.array(tensor)  # copied
    np.from_dlpack(tensor)  # shared
    torch.as_tensor(small)  # shared
    torch.as_tensor(data=small, dtype=torch.float64)  # copied
    torch.tensor([small, small])  # copied
    np.stack([tensor, tensor])  # shared
    tf.reduce_sum(small)  # copied
    np.asarray(tf.Variable(1.0))  # unknown
    torch.tensor(small)  # copied
    torch.from_dlpack(torch.utils.dlpack.to_dlpack(tensor))
    torch.from_dlpack(small.__dlpack__())  # shared
    jax.device_put(aligned())  # shared
    jax.device_put(aligned(16))  # copied
    jax.device_get({"a": jnp.ones(3)})  # shared
    np.asarray(jnp.ones(3))  # shared
    tf.constant(small)  # copied
    tf.Variable(small)  # copied
    tf.ones(3).numpy()  # copied
    np.asarray(tf.ones(3))  # shared
    tf.convert_to_tensor(torch.arange(9)[1:])  # copied
    tf.constant(np.array(["a"]))  # copied
    torch.frombuffer(bytearray(8), dtype=torch.int16, offset=2)  # shared
    next(iter(torch.utils.data.DataLoader([small, small], batch_size=2)))  # shared


def narrowing():
    jnp.asarray(small)  # narrowed
    jnp.asarray(noise)  # narrowed
    jnp.asarray(np.exp(-300 * noise**2))  # narrowed
    torch.tensor(ids, dtype=torch.float32)  # narrowed
    asarray(ids)  # narrowed narrowed
    jnp.array(torch.tensor([2**40]))  # narrowed narrowed
    jnp.from_dlpack(ids)  # narrowed narrowed
    jax.device_put({"x": [ids]})  # narrowed narrowed
    jnp.asarray(1.7e9 + noise)  # narrowed narrowed
    jnp.asarray(np.array([1e300, np.nan]))  # narrowed narrowed
    torch.as_tensor(ids, dtype=torch.int32)  # narrowed narrowed
    tf.constant(ids, tf.int32)  # narrowed narrowed
    jax.jit(lambda batch: batch["id"] + 1)({"id": ids})  # narrowed narrowed
    jax.jit(lambda x: x + jnp.asarray(ids))(1)  # narrowed narrowed
    jnp.asarray(1.7e9 + noise, dtype=jnp.float32)  # narrowed
    jnp.asarray(1.7e9 + noise, dtype=jnp.float64)  # narrowed narrowed
    jnp.array([ids, ids])  # narrowed narrowed
    jnp.stack([ids, ids])  # narrowed narrowed
    jnp.zeros(2, int) + ids  # narrowed narrowed
    jnp.zeros(4, int) + small  # narrowed
    jax.tree.map(asarray, {"id": ids})  # narrowed narrowed
    jax.random.key(2**40)
    signature = [tf.TensorSpec([None], tf.int32)]
    tf.function(lambda x: x, input_signature=signature)(ids)  # narrowed narrowed
    for step in range(300):
        asarray(np.array([step, 2**40 if step == 271 else 0]))  # narrowed narrowed
    with jax.enable_x64(True):
        jnp.array(ids)  # copied
        jax.jit(lambda x: x + 1)(ids)  # unknown


def writes_through_an_import():
    from_numpy(frozen()).add_(1)  # shared read-only-write
    torch.add(torch.ones(4), 1, out=from_numpy(frozen()))  # shared read-only-write
    view = torch.as_tensor(frozen())[1:].detach()  # shared read-only-write
    view[0] = 3
    weights = jnp.ones(4)
    torch.from_dlpack(weights).zero_()  # shared read-only-write
    constant = tf.ones(16)
    torch.from_dlpack(tf.experimental.dlpack.to_dlpack(constant)).zero_()  # shared read-only-write
    torch.frombuffer(bytes(range(8)), dtype=torch.uint8).add_(1)  # shared read-only-write
    from_numpy(np.broadcast_to(np.zeros(3), (1, 3))).add_(1)  # shared read-only-write
    with torch.inference_mode():
        from_numpy(frozen()).add_(1)  # shared read-only-write
    tensor = from_numpy(frozen())  # shared read-only-write
    tensor.numpy()[0] = 1  # shared


def writes_that_do_no_harm():
    from_numpy(frozen()).unsqueeze_(0).clone().add_(1)  # shared
    owner = np.zeros(3)
    tensor = from_numpy(np.broadcast_to(owner, (1, 3)))  # shared
    owner += 1
    del tensor
    with tempfile.NamedTemporaryFile() as file:
        writer = np.memmap(file.name, mode="w+", shape=64)
        tensor = from_numpy(np.memmap(file.name, mode="r"))  # shared
        writer += 1
        del tensor
    torch.from_dlpack(jnp.ones(4)).add_(1)  # shared
    buffer = aligned()
    for step in range(3):
        buffer[:] = step
        jax.device_put(buffer).sum().block_until_ready()  # shared
    first, second = np.split(aligned(), 2)
    kept = jax.device_put(first)  # shared
    second += 1
    kept.delete()
    first += 1
    kept = jax.device_put(first)  # shared
    jax.jit(jnp.negative, donate_argnums=0)(kept).block_until_ready()
    first += 1


def writes_under_an_import():
    buffer, kept = aligned(), []
    for step in range(3):
        buffer[:] = step
        kept.append(jax.device_put(buffer))  # shared immutable-write
    kept.append(jnp.from_dlpack(buffer))  # shared immutable-write
    kept.append(tf.experimental.dlpack.from_dlpack(buffer.__dlpack__()))  # shared immutable-write
    buffer[[0, 1]] = 7, 8
    tensor = torch.zeros(16)
    kept.append(jnp.from_dlpack(tensor))  # shared immutable-write
    tensor.add_(1)


def memory_that_goes_away():
    segment = shared_memory.SharedMemory(create=True, size=4096)
    kept = jnp.from_dlpack(np.ndarray(16, "float32", segment.buf))  # shared
    segment.close()
    segment.unlink()
    del kept
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(8192)
        kept = from_numpy(np.memmap(file.name, mode="r"))  # shared
        os.truncate(file.name, 0)
        del kept


def compilers():
    def inner(x):
        return x + torch.tensor([1.0]) + torch.as_tensor(2.0)

    def whole(x, array):
        return inner(torch.from_numpy(np.asarray(x.numpy()))) + torch.as_tensor(array)

    def broken(x, array):
        print("a graph break")
        return torch.from_dlpack(array) + torch.from_numpy(np.require(x.numpy()))

    @tf.function
    def graph(x):
        return tf.constant(small) + x if x[0] < 1 else x

    assert torch.jit.script(inner)(torch.ones(1)).tolist() == [4]
    compiled = torch.compile(whole, backend="eager", fullgraph=True)
    assert compiled(torch.ones(4), small).tolist() == [4, 5, 6, 7]
    assert torch.compile(broken, backend="eager")(torch.ones(4), small).tolist() == [1, 2, 3, 4]
    assert int(graph(small)[3]) == 6  # copied
    assert jax.jit(jnp.asarray)(1) == jax.vmap(jnp.asarray)(jnp.ones(2))[0]
    with torch.device("meta"):
        assert torch.tensor([1]).is_meta
    for function in (np.asarray, torch.from_dlpack, asarray, tf.constant):
        assert pickle.loads(pickle.dumps(function)) is function


def lifetimes():
    for make, cross in ((frozen, from_numpy), (aligned, jax.device_put)):
        source = make()
        alive = weakref.ref(source if source.base is None else source.base)
        result = cross(source)  # shared
        del source, result
        jax.device_put(0).block_until_ready()
        gc.collect(0)
        assert alive() is None


for part in (
    *(sharing_and_copying, narrowing, writes_through_an_import, writes_that_do_no_harm),
    *(writes_under_an_import, memory_that_goes_away, compilers, lifetimes),
):
    part()
