"""The reference peer, against NumPy and against its own promises."""

import ctypes
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from dlconform.reference import arenas, consumers, memory, process, producers, releases, structs
from dlconform.reference.process import release_on_native_thread
from dlconform.repro import stand_ins

FLOAT32 = (2, 32, 1)


@pytest.fixture
def tensor():
    return memory.place(np.arange(6, dtype="float32").reshape(2, 3))


STAND_INS = SimpleNamespace(ReleaseCounter=stand_ins.CtypesReleaseCounter, Buffer=stand_ins.Buffer)


@pytest.fixture(params=[releases, STAND_INS], ids=["native", "stand-in"])
def lender(request):
    return request.param


def test_the_structs_have_the_sizes_of_the_header():
    sizes = map(
        ctypes.sizeof, (structs.DLTensor, structs.Legacy, structs.Versioned, structs.PyBuffer)
    )
    assert list(sizes) == [48, 64, 80, 80]


@pytest.mark.parametrize("at", [0, 4, 64, 252])
def test_memory_lies_where_it_was_asked_to(at):
    assert memory.place(np.zeros(5, "float32"), at).ctypes.data % 256 == at


@pytest.mark.parametrize(
    "touch",
    [
        "ctypes.string_at(block.ctypes.data + 4096, 2)",
        "ctypes.string_at(block.ctypes.data - 2, 2)",
        "write_protect(block); block[0] = 1",
    ],
)
def test_guards_fault(touch, tmp_path):
    code = (
        f"import ctypes; from dlconform.reference.memory import *; block = guarded(4096); {touch}"
    )
    ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path)
    assert ran.returncode in (-signal.SIGSEGV, -signal.SIGBUS)


@pytest.mark.parametrize(
    ("touch", "dies"),
    [
        ("string_at(start, 2**20)", False),
        ("string_at(start + 2**20, 2)", True),
        ("string_at(start - 2, 2)", True),
        ("del block; string_at(start, 2)", True),
        ("view = block[5:]; del block; string_at(start, 2)", False),
    ],
)
def test_a_reused_arena_is_guarded_as_a_new_mapping_is(touch, dies, tmp_path):
    code = (
        "from ctypes import *; from dlconform.reference.arenas import *; "
        "place(np.ones(2**22, 'uint8')); block = place(np.ones(2**20, 'uint8')); "
        f"start = block.ctypes.data; {touch}"
    )
    ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path)
    assert ran.returncode in ((-signal.SIGSEGV, -signal.SIGBUS) if dies else (0,))


def test_an_arena_is_reused_and_shows_nothing_of_its_last_case():
    first = arenas.place(np.full(2**20, 7, "uint8"))
    memory.write_protect(first)
    end = first.ctypes.data + first.nbytes
    del first
    second, third = (arenas.place(np.ones(2**19 + 1, "uint8"), 4) for _ in range(2))
    assert second.ctypes.data % 256 == 4 and not np.may_share_memory(second, third)
    around = ctypes.string_at(second.ctypes.data - 4, end - second.ctypes.data + 4)
    assert around == bytes(4) + second.tobytes() + bytes(251)


@pytest.mark.parametrize("version", [None, (1, 4)])
def test_a_release_is_counted_and_poisons_the_memory(lender, tensor, version):
    counter = lender.ReleaseCounter(tensor)
    imported = np.from_dlpack(producers.Exporter(tensor.T, FLOAT32, version, lend=counter.lend))
    assert (imported.tolist(), counter.outstanding) == ([[0, 3], [1, 4], [2, 5]], 1)
    del imported
    assert counter.outstanding == 0
    assert set(tensor.tobytes()) == {0xA5}


def test_a_capsule_releases_only_if_unconsumed_and_a_second_release_is_counted(lender, tensor):
    counter = lender.ReleaseCounter()
    producer = producers.Exporter(tensor, FLOAT32, lend=counter.lend)
    capsule = producer.__dlpack__()
    assert counter.outstanding == 1
    del capsule
    assert counter.outstanding == 0
    export = consumers.CapsuleExport(producer.__dlpack__())
    assert counter.outstanding == 1
    export.release()
    export.release()
    assert counter.outstanding == -1


def test_the_deleter_needs_no_gil_and_keeps_a_pending_exception(tensor):
    counter = releases.ReleaseCounter()
    producer = producers.Exporter(tensor, FLOAT32, lend=counter.lend)
    release_on_native_thread(consumers.consume(producer.__dlpack__()))
    with pytest.raises(ZeroDivisionError):
        producer.__dlpack__(), 1 / 0
    assert counter.outstanding == 0


def test_the_producer_honours_copy_and_flags_it(tensor):
    producer = producers.Exporter(tensor, FLOAT32, read_only=True, byte_offset=64)
    copy, view = (
        consumers.CapsuleExport(producer.__dlpack__(max_version=(1, 0), copy=copy))
        for copy in (True, None)
    )
    assert (copy.managed.flags, view.managed.flags, view.managed.version[:]) == (2, 1, [1, 0])
    assert copy.array().tolist() == view.array().tolist() == tensor.tolist()
    assert [memory.sees_writes(each.array(), tensor.copy) for each in (copy, view)] == [False, True]
    with pytest.raises(BufferError):
        producer.__dlpack__()


def test_a_buffer_lives_as_long_as_a_view_of_it(lender, tensor):
    counter = lender.ReleaseCounter()
    view = memoryview(counter.watch(lender.Buffer(tensor[::-1], read_only=True)))
    assert (view.tolist(), view.readonly, counter.outstanding) == ([[3, 4, 5], [0, 1, 2]], True, 1)
    del view
    assert counter.outstanding == 0


@pytest.mark.parametrize(
    "open_export",
    [
        lambda x: consumers.CapsuleExport(x.__dlpack__()),
        consumers.InterfaceExport,
        consumers.BufferExport,
    ],
)
@pytest.mark.parametrize("dtype", ["bool", "int16", "uint64", "float16", "complex128"])
def test_each_consumer_reads_a_numpy_view(open_export, dtype):
    view = np.arange(24).astype(dtype).reshape(2, 3, 4)[::-1, 1:, ::2].T
    export = open_export(view)
    assert (export.array().dtype, export.array().tolist()) == (view.dtype, view.tolist())
    export.release()


@pytest.mark.parametrize(
    ("growths", "leak"),
    [([-500, *[64] * 9], 64), ([64, 64, -500, *[64] * 7], 64), ([900, 300, 0, 700, 0], 0)],
)
def test_a_leak_is_not_hidden_by_one_round_that_frees_something_else(growths, leak, monkeypatch):
    for gauge in ("bytes_in_use", "bytes_resident"):
        monkeypatch.setattr(process, gauge, int)
    made = []
    action = lambda: made.append(growths[len(made)])  # noqa: E731
    assert process.leak_per_call(action, 1, 16, lambda: sum(made)) == leak


@pytest.mark.parametrize(("freed", "leak"), [(100, 0), (60, 33), (0, 100)])
def test_what_a_timer_frees_is_no_leak(freed, leak, monkeypatch):
    """Each call keeps 100 bytes, of which the timer then frees some."""
    made, waits = [], []
    monkeypatch.setattr(process.time, "sleep", waits.append)
    monkeypatch.setattr(process, "bytes_in_use", lambda: len(made) * (100 - freed * bool(waits)))
    assert process.leak_per_call(lambda: made.append(1), 1, 16, patience=0.05) == leak


def test_the_stack_that_a_chain_takes_is_measured():
    """NumPy releases a chain by recursion. A list of links is released in a loop."""
    first = np.ones(2)
    assert 30 < process.stack_per_hop(np.from_dlpack, first, 500) < 1000
    # Another test's garbage may be collected meanwhile, and takes stack too.
    assert min(process.stack_per_hop(lambda x: [*x, np.ones(2)], [], 500) for _ in range(5)) < 8


@pytest.mark.parametrize("dtype", ["V2", "float32", "bool"])
def test_a_write_to_zeros_is_seen_and_undone_in_any_dtype(dtype):
    array = np.zeros(3, dtype)
    assert memory.sees_writes(array, array.copy)
    assert not memory.sees_writes(array, lambda: np.zeros(3))
    assert not any(array.tobytes())
