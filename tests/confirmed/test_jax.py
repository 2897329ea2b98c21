import os
from pathlib import Path

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows, unpublished
from .raw import CUDA, Producer, edited, placed

jax = pytest.importorskip("jax")
jnp = jax.numpy
jax.config.update("jax_platforms", "cpu")


def give_way_to_this_thread():
    """Call this once JAX's threads have started."""
    for thread in {int(task.name) for task in Path("/proc/self/task").iterdir()} - {os.getpid()}:
        os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))


def shares(imported, source):
    return imported.unsafe_buffer_pointer() == source.ctypes.data


@shows("jax", "ownership.import.null-deleter", "crash")
@seen_in(jax, "0.6.2", "0.10.2", "0.12.1")
def test_a_null_deleter_aborts_when_the_import_is_dropped():
    def drop(from_dlpack, **fields):
        from_dlpack(Producer(edited(placed(np.ones(2, "float32")).__dlpack__(), **fields)))

    assert fate(lambda: drop(jnp.from_dlpack)) == "returned"
    assert fate(lambda: drop(np.from_dlpack, deleter=None)) == "returned"
    assert fate(lambda: drop(jnp.from_dlpack, deleter=None)) == "SIGABRT"


@shows("jax", "layout.import.permuted", "wrong-values")
@seen_in(jax, "0.6.2")
def test_a_transposed_matrix_is_read_as_row_major():
    matrix = placed(np.array([[1, 2], [3, 4]], "float32"))
    assert jnp.from_dlpack(matrix.T).tolist() == [[1, 2], [3, 4]]


@shows("jax", "aliasing.import.copy-true", "shared")
@seen_in(jax, "0.10.2")
def test_copy_true_shares_memory_that_is_aligned_to_64_bytes():
    at_64, at_16 = (placed(np.zeros(1, "float32"), past) for past in (64, 16))
    copies = [jnp.from_dlpack(each, copy=True).block_until_ready() for each in (at_64, at_16)]
    at_64[0] = at_16[0] = 7
    assert [copy.item() for copy in copies] == [7, 0]


@shows("jax", "aliasing.import.copy-false", "converted")
@seen_in(jax, "0.6.2", "0.10.2", "0.12.1", "0.12.2")
def test_copy_false_converts_int64_and_does_not_raise():
    narrow, wide = (placed(np.ones(2, dtype)) for dtype in ("int32", "int64"))
    assert shares(jnp.from_dlpack(narrow, copy=False), narrow)
    imported = jnp.from_dlpack(wide, copy=False)
    assert imported.dtype == "int32"
    assert not shares(imported, wide)


@shows("jax", "aliasing.import.copy-false", "copied")
@seen_in(jax, "0.6.2", "0.10.2", "0.12.1", "0.12.2")
def test_asarray_copies_despite_copy_false():
    source = placed(np.ones(2, "float32"), past=4)
    assert not shares(jnp.asarray(source, copy=False), source)


@shows("jax", "aliasing.import.copy-false", "copied")
@seen_in(jax, "0.6.2")
def test_from_dlpack_copies_misaligned_memory_despite_copy_false():
    at_64, at_4 = (placed(np.ones(2, "float32"), past) for past in (64, 4))
    assert shares(jnp.from_dlpack(at_64, copy=False), at_64)
    assert not shares(jnp.from_dlpack(at_4, copy=False), at_4)


@shows("jax", "protocol.export.dl-device", "other-exception")
@seen_in(jax, "0.6.2", "0.10.2", "0.12.1", "0.12.2")
def test_an_absent_device_raises_runtime_error_and_not_buffer_error():
    with pytest.raises(RuntimeError, match="Unknown backend"):
        jnp.ones(2).__dlpack__(dl_device=CUDA)


@unpublished
@seen_in(jax, "0.6.2", "0.10.2", "0.12.2")
def test_an_ordinary_large_array_is_copied():
    """glibc's malloc maps a block of this size afresh, and starts it 16 bytes past a page."""
    aligned, ordinary = placed(np.zeros(2, "float32")), np.zeros(2**24, "float32")
    assert shares(jnp.from_dlpack(aligned), aligned)
    assert not shares(jnp.from_dlpack(ordinary), ordinary)


@shows("jax", "aliasing.import.copy-true", "late-copy")
@seen_in(jax, "0.6.2", "0.10.2")
def test_copy_true_returns_before_the_copy_is_made():
    """This is a race, for memory not aligned to 64 bytes. The caller is helped to win it."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    def sees_a_later_write(take, wait):
        source = placed(np.zeros(2**20, "float32"), past=16)
        copy = take(source, copy=True)
        if wait:
            copy.block_until_ready()
        source[-1] = 7
        return np.asarray(copy)[-1] == 7

    assert not any(sees_a_later_write(jnp.asarray, wait=True) for _ in range(5))
    give_way_to_this_thread()
    for take in (jnp.asarray, jnp.from_dlpack):
        assert any(sees_a_later_write(take, wait=False) for _ in range(100))


@shows("jax", "dtype.import.byte-order", "wrong-values")
@seen_in(jax, "0.6.2", "0.10.2")
def test_a_compiled_function_ignores_byte_order_once_it_has_seen_the_native_one():
    native = np.ones(2, "float32")
    swapped, double = native.astype(native.dtype.newbyteorder()), jax.jit(lambda x: 2 * x)
    with pytest.raises(TypeError):
        jax.jit(lambda x: 2 * x)(swapped)
    assert double(native).tolist() == [2, 2]
    assert double(swapped).tolist() != [2, 2]


@shows("jax", "aliasing.pair.copied-at-once", "late-copy")
@seen_in(jax, "0.6.2", "0.10.2")
def test_an_import_that_copies_by_default_returns_before_the_copy_is_made():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    def sees_a_later_write(wait):
        source = placed(np.zeros(2**20, "float32"), past=16)
        copy = jnp.asarray(source)
        if wait:
            copy.block_until_ready()
        source[-1] = 7
        return np.asarray(copy)[-1] == 7

    assert not any(sees_a_later_write(wait=True) for _ in range(5))
    give_way_to_this_thread()
    assert any(sees_a_later_write(wait=False) for _ in range(100))


@shows("jax", "protocol.import.promises", "shared:may_alias")
@seen_in(jax, "0.6.2", "0.10.2", "0.12.2")
def test_device_put_shares_though_it_may_not_alias():
    source = placed(np.zeros(4, "float32"))
    assert shares(jax.device_put(source, may_alias=False), source)


@seen_in(jax, "0.10.2")
def test_a_true_byte_of_255_counts_as_minus_one():
    imported = jnp.from_dlpack(np.array([255, 0, 255], "uint8").view(bool))
    assert (imported.tolist(), int(imported.sum())) == ([True, False, True], -2)
