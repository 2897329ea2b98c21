import ctypes as ct
import mmap
import sys
from contextlib import suppress
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows, simulated, unpublished
from .raw import IS_COPIED, OPENCL, Producer, opened, placed, tail_by_offset
from .streams import hold

torch = pytest.importorskip("torch")
needs_cuda_build = pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")


@shows("torch", "layout.import.negative-strides", "crash")
@seen_in(torch, "2.9.1", "2.13.0")
def test_a_reversed_array_aborts():
    assert fate(lambda: torch.from_dlpack(np.ones(2))) == "returned"
    assert fate(lambda: torch.from_dlpack(np.ones(2)[::-1])) == "SIGABRT"


@shows("torch", "layout.import.byte-offset", "wrong-values")
@seen_in(torch, "2.9.1")
def test_byte_offset_is_ignored():
    values = np.array([1, 2, 3])
    assert np.from_dlpack(Producer(tail_by_offset(values))).tolist() == [2, 3]
    assert torch.from_dlpack(tail_by_offset(values)).tolist() == [1, 2]


@shows("torch", "layout.export.lazy-views", "wrong-values:negation")
@seen_in(torch, "2.9.1", "2.13.0", "2.16.0")
def test_a_pending_negation_is_lost():
    view = torch.tensor([1 + 2j]).conj().imag
    assert view.tolist() == [-2]
    assert np.from_dlpack(view).tolist() == [2]


@shows("torch", "layout.export.lazy-views", "wrong-values:conjugate")
@seen_in(torch, "2.9.1", "2.13.0", "2.16.0")
def test_to_dlpack_loses_a_pending_conjugation():
    view = torch.tensor([1 + 2j]).conj()
    assert view.tolist() == [1 - 2j]
    assert torch.from_dlpack(torch.to_dlpack(view)).tolist() == [1 + 2j]


@shows("torch", "aliasing.export.copied-flag", "flag-missing")
@seen_in(torch, "2.9.1", "2.13.0", "2.14.1", "2.16.0")
def test_a_copy_is_not_flagged_as_one():
    assert opened(np.ones(2).__dlpack__(max_version=(1, 0), copy=True)).flags & IS_COPIED
    tensor = torch.ones(2)
    export = opened(tensor.__dlpack__(max_version=(1, 0), copy=True))
    assert export.data != tensor.data_ptr()
    assert not export.flags & IS_COPIED


@shows("torch", "aliasing.import.copy-true", "shared")
@seen_in(torch, "2.9.1", "2.10.0", "2.13.0", "2.14.1", "2.16.0")
def test_asarray_shares_a_dlpack_tensor_despite_copy_true():
    class OnlyDLPack:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    values = np.ones(2, "float32")
    copies = [torch.asarray(each, copy=True) for each in (values, OnlyDLPack(values))]
    values[0] = 7
    assert [copy[0].item() for copy in copies] == [1, 7]


@shows("torch", "writability.import.honours-read-only", "written")
@seen_in(torch, "2.9.1", "2.13.0", "2.16.0")
def test_a_write_to_a_file_that_is_mapped_read_only_kills_the_process(tmp_path):
    np.save(tmp_path / "values.npy", np.ones(3))
    mapped = np.load(tmp_path / "values.npy", mmap_mode="r")
    assert fate(lambda: torch.from_dlpack(mapped).add(1)) == "returned"
    assert fate(lambda: torch.from_dlpack(mapped).add_(1)) == "SIGSEGV"


@shows("torch", "protocol.export.dl-device", "other-exception")
@seen_in(torch, "2.9.1", "2.13.0", "2.14.1", "2.16.0")
def test_another_device_raises_runtime_error_and_not_buffer_error():
    with pytest.raises(RuntimeError, match="INTERNAL ASSERT FAILED"):
        torch.ones(2).__dlpack__(dl_device=OPENCL)


@shows("torch", "layout.import.compact", "wrong-shape")
@seen_in(torch, "2.9.1", "2.13.0", "2.14.1", "2.16.0")
def test_asarray_flattens_a_buffer():
    values = np.ones((2, 3), "float32")
    assert np.asarray(values.data).shape == (2, 3)
    assert torch.asarray(values.data).shape == (6,)


@shows("torch", "dtype.import.values", "wrong-dtype")
@seen_in(torch, "2.9.1", "2.13.0", "2.14.1")
def test_asarray_reads_any_buffer_as_float32():
    """PyTorch documents this. The array API standard asks for the buffer's own dtype."""
    values = np.array([[1, 2, 3]], "int32")
    assert np.asarray(values.data).tolist() == [[1, 2, 3]]
    tensor = torch.asarray(values.data)
    assert (tensor.dtype, tensor.shape) == (torch.float32, (3,))
    assert tensor.numpy().tobytes() == values.tobytes()


@shows("torch", "dtype.import.byte-order", "wrong-values")
@seen_in(torch, "2.9.1", "2.13.0")
def test_asarray_ignores_the_byte_order_of_a_buffer():
    big_endian = np.array([1], ">f4")
    assert torch.asarray(big_endian.data).item() == big_endian.view("<f4").item() != 1


@unpublished
@seen_in(torch, "2.13.0")
@pytest.mark.skipif(not find_spec("jax"), reason="needs JAX, whose arrays have both protocols")
def test_asarray_prefers_that_reading_to_dlpack():
    import jax.numpy as jnp

    values = jnp.arange(1, 4)
    assert torch.from_dlpack(values).tolist() == [1, 2, 3]
    assert torch.asarray(values).tolist() == np.array(values).view("float32").tolist()


@unpublished
@seen_in(torch, "2.9.1", "2.13.0", "2.14.1")
def test_complex128_at_the_alignment_of_c_crashes_a_computation():
    def compute(values):
        tensor = torch.from_dlpack(values)
        return (tensor + 1).sum(), tensor.clone()

    at_16, at_8 = (placed(np.ones(67, "complex128"), past) for past in (16, 8))
    assert at_8.flags.aligned
    assert fate(lambda: compute(at_16)) == "returned"
    assert fate(lambda: compute(at_8)) == "SIGSEGV"


@shows("torch", "writability.import.honours-read-only", "written")
@seen_in(torch, "2.9.1", "2.13.0", "2.14.1", "2.16.0")
def test_a_write_to_an_imported_read_only_file_crashes(tmp_path):
    (tmp_path / "zeros").write_bytes(bytes(8))
    writable, read_only = (np.memmap(tmp_path / "zeros", mode=mode) for mode in ("r+", "r"))
    assert fate(lambda: torch.from_dlpack(writable).fill_(7)) == "returned"
    assert fate(lambda: torch.from_dlpack(read_only).tolist()) == "returned"
    assert fate(lambda: torch.from_dlpack(read_only).fill_(7)) == "SIGSEGV"


def on_device(*values):
    return torch.tensor(values).cuda()


def as_cuda_tensor(offer):
    return torch.as_tensor(offer, device="cuda")


def described(tensor, **changes):
    interface = tensor.__cuda_array_interface__ | {"version": 3} | changes
    return SimpleNamespace(__cuda_array_interface__=interface)


def read_after_write(hand_over, reader, take=torch.from_dlpack):
    """What the stream `reader` sees of a tensor in which a side stream is replacing 0 with 1."""
    tensor, one, seen = on_device(0), on_device(1), on_device(-1)
    torch.cuda.synchronize()
    writer = torch.cuda.Stream()
    hold(writer.cuda_stream)
    with torch.cuda.stream(writer):
        tensor.copy_(one)
        offer = hand_over(tensor)
    with torch.cuda.stream(reader):
        seen.copy_(take(offer))
    reader.synchronize()
    torch.cuda.synchronize()
    return seen.item()


@shows("torch", "dtype.import.byte-order", "wrong-values")
@seen_in(torch, "2.14.1")
@needs_cuda_build
@simulated
def test_the_byte_order_of_a_cuda_array_interface_is_ignored():
    big_endian = np.array([1], ">i4")
    memory = torch.from_numpy(big_endian.view("<i4")).cuda()
    assert as_cuda_tensor(described(memory, typestr=">i4")).item() == 1 << 24


@shows("torch", "streams.export.default-streams", "stale:stream=omitted")
@seen_in(torch, "2.14.1")
@needs_cuda_build
@simulated
def test_an_omitted_stream_is_not_the_legacy_default_stream():
    """The standard's default is None. PyTorch documents its own as -1, which orders nothing."""
    legacy = torch.cuda.default_stream()
    assert read_after_write(lambda x: x.__dlpack__(stream=None), legacy) == 1
    assert read_after_write(lambda x: x.__dlpack__(), legacy) == 0


@shows("torch", "streams.export.copy-on-stream", "stale")
@seen_in(torch, "2.14.1")
@needs_cuda_build
@simulated
def test_the_consumers_stream_does_not_wait_for_a_copy():
    reader = torch.cuda.Stream()
    stream = reader.cuda_stream

    def copy_and_wait(tensor):
        capsule = tensor.__dlpack__(stream=stream, copy=True)
        torch.cuda.synchronize()
        return capsule

    assert read_after_write(lambda x: x.__dlpack__(stream=stream), reader) == 1
    assert read_after_write(lambda x: x.__dlpack__(stream=stream, copy=True), reader) != 1
    assert read_after_write(copy_and_wait, reader) == 1


@shows("torch", "streams.import.interface-stream", "stale")
@seen_in(torch, "2.14.1")
@needs_cuda_build
@simulated
def test_the_stream_of_a_cuda_array_interface_is_ignored():
    def offer(tensor):
        return described(tensor, stream=torch.cuda.current_stream().cuda_stream)

    def wait_and_offer(tensor):
        torch.cuda.current_stream().synchronize()
        return offer(tensor)

    assert read_after_write(wait_and_offer, torch.cuda.Stream(), as_cuda_tensor) == 1
    assert read_after_write(offer, torch.cuda.Stream(), as_cuda_tensor) == 0


@shows("torch", "streams.pair.write-after-read", "overtaken")
@seen_in(torch, "2.14.1")
@needs_cuda_build
@simulated
def test_the_stream_of_a_cuda_array_interface_is_not_made_to_wait_for_a_read():
    tensor, later, seen = on_device(1), on_device(2), on_device(-1)
    writer, reader = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(reader):
        imported = as_cuda_tensor(described(tensor, stream=writer.cuda_stream))
        hold(reader.cuda_stream)
        seen.copy_(imported)
    with torch.cuda.stream(writer):
        tensor.copy_(later)
    writer.synchronize()
    reader.synchronize()
    assert seen.item() == 2


@shows("torch", "streams.export.memory-kind", "devices-differ:pinned")
@seen_in(torch, "2.14.1")
@needs_cuda_build
@simulated
def test_a_pinned_tensor_has_one_device_by_its_method_and_another_in_its_capsule():
    pinned = torch.ones(2).pin_memory()
    assert (pinned.__dlpack_device__()[0], opened(pinned.__dlpack__()).device_type) == (3, 1)


@shows("torch", "aliasing.import.copy-false", "copied")
@seen_in(torch, "2.9.1", "2.13.0", "2.16.0")
def test_asarray_copies_a_0_d_numpy_array_in_spite_of_copy_false():
    vector, scalar = np.ones(1), np.ones(())
    assert torch.asarray(vector, copy=False).data_ptr() == vector.ctypes.data
    assert torch.asarray(scalar, copy=False).data_ptr() != scalar.ctypes.data


@shows("torch", "layout.import.misaligned", "crash")
@seen_in(torch, "2.9.1", "2.13.0")
def test_complex_data_that_numpy_calls_aligned_kills_the_process():
    at_16, at_8 = (placed(np.ones(67, "complex128"), past) for past in (16, 8))
    assert at_8.flags.aligned
    assert fate(lambda: torch.from_dlpack(at_16).clone()) == "returned"
    assert fate(lambda: torch.from_dlpack(at_8).clone()) == "SIGSEGV"


@shows("torch", "layout.export.lazy-views", "null-data:zero_gradient")
@seen_in(torch, "2.9.1", "2.13.0", "2.16.0")
def test_a_gradient_with_no_storage_is_exported_with_null_data():
    leaf = torch.ones(3, requires_grad=True)
    [gradient] = torch.autograd.grad(leaf.sgn().sum(), leaf)
    assert gradient.clone().tolist() == [0, 0, 0]
    tensor = opened(capsule := gradient.__dlpack__(max_version=(1, 0))).tensor
    assert capsule and (tensor.shape[0], tensor.data) == (3, None)


@shows("torch", "layout.export.lazy-views", "wrong-values:zero_gradient")
@seen_in(torch, "2.9.1")
def test_a_gradient_with_no_storage_becomes_an_array_of_uninitialised_memory():
    leaf = torch.ones(4000, requires_grad=True)
    [gradient] = torch.autograd.grad(leaf.sgn().sum(), leaf)
    assert not gradient.clone().any()
    np.ones(4000, "float32")  # The next array of this size gets its memory.
    assert gradient.numpy().any()


@shows("torch", "dtype.import.records", "wrong-dtype")
@seen_in(torch, "2.9.1", "2.13.0")
def test_asarray_reads_a_buffer_of_records_as_float32():
    records = np.zeros(4, [("flag", "uint8"), ("value", "float32")])
    imported = torch.asarray(memoryview(records))
    assert (imported.dtype, imported.shape) == (torch.float32, (5,))


@shows("torch", "ownership.import.no-leak", "leak")
@shows("torch", "ownership.import.releases-on-refusal", "leak")
@seen_in(torch, "2.14.1")
@needs_cuda_build
@simulated
def test_an_import_keeps_the_entries_of_an_interface_and_a_refusal_keeps_its_owner():
    offer = described(on_device(1))
    shape = offer.__cuda_array_interface__["shape"]
    before = sys.getrefcount(shape)
    for _ in range(1000):
        torch.as_tensor(offer)
    assert sys.getrefcount(shape) == before + 1000
    offer = described(on_device(1, 2), strides=(-8,))
    before = sys.getrefcount(offer)
    with suppress(RuntimeError):
        torch.as_tensor(offer)
    assert sys.getrefcount(offer) == before + 1


@shows("torch", "ownership.import.holds-buffer", "buffer-released")
@seen_in(torch, "2.9.1", "2.13.0", "2.16.0")
def test_frombuffer_lets_the_owner_free_the_memory():
    owner = bytearray(4096)
    held = np.frombuffer(owner, "uint8")
    with pytest.raises(BufferError):
        owner.clear()
    del held
    tensor = torch.frombuffer(owner, dtype=torch.uint8)
    owner[0] = 7
    assert tensor[0] == 7
    owner.clear()


@seen_in(torch, "2.13.0")
def test_a_compiled_function_leaves_its_argument_writable():
    table = np.ones(3, "float32")
    table.flags.writeable = False
    torch.compile(lambda x: x + 1, backend="eager")(table)
    assert table.flags.writeable


@seen_in(torch, "2.13.0")
def test_a_wrapper_subclass_is_exported_with_null_data():
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *arguments, **keywords):
            raise NotImplementedError

    imported = torch.from_dlpack(torch.Tensor._make_wrapper_subclass(Wrapper, (6,)).__dlpack__())
    assert (type(imported), imported.numel(), imported.data_ptr()) == (torch.Tensor, 6, 0)


@seen_in(torch, "2.13.0")
def test_the_c_table_reads_a_tensor_of_major_version_2():
    """Only the first 32 bytes are the same in every major version, so a page ends after them."""
    pointer_in = ct.PYFUNCTYPE(ct.c_void_p, ct.py_object, ct.c_char_p)(
        ("PyCapsule_GetPointer", ct.pythonapi)
    )
    table = pointer_in(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    to_object = ct.PYFUNCTYPE(ct.c_int)(ct.c_void_p.from_address(table + 32).value)
    result, managed = ct.py_object(), opened(np.ones(2).__dlpack__(max_version=(1, 0)))
    managed.major, managed.deleter = 2, None
    assert to_object(ct.byref(managed), ct.byref(result)) == 0
    assert result.value.tolist() == [1, 1]

    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), "uint8")
    end = pages.ctypes.data + mmap.PAGESIZE
    ct.memmove(end - 32, ct.byref(managed), 32)
    assert ct.CDLL(None).mprotect(ct.c_void_p(end), mmap.PAGESIZE, 0) == 0
    assert fate(lambda: to_object(ct.c_void_p(end - 32), ct.byref(result))) == "SIGSEGV"
