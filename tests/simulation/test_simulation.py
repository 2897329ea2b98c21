"""The simulated CUDA library: its order of work, its memory, its refusals and its trace."""

import ctypes
import faulthandler
import os
import random
import resource
import signal
import threading
import time
from ctypes import byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from itertools import pairwise
from pathlib import Path

from simulated_cuda import (
    INVALID_CONTEXT,
    INVALID_HANDLE,
    INVALID_VALUE,
    LEGACY,
    NOT_INITIALIZED,
    NOT_READY,
    NOT_SUPPORTED,
    ON_DEVICE,
    OUT_OF_MEMORY,
    PER_THREAD,
    TO_DEVICE,
    TO_HOST,
    eagerly,
    in_both_modes,
    in_child,
    lazily,
    simulated,
    word,
)

EQUAL, RELAXED = 1, 2


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def faults(address):
    def touch():
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(address, 1)

    return in_child(touch) == -signal.SIGSEGV


# The order of work


@lazily
def test_a_read_is_stale_until_it_waits_for_the_write(cuda):
    data, producer, consumer = cuda.device(), cuda.stream(), cuda.stream()
    too_early = cuda.event(producer)
    cuda.write(data, 7, producer)
    written = cuda.event(producer)
    assert cuda.read(data, consumer) == 0
    cuda.cuStreamWaitEvent(consumer, too_early, 0)
    assert cuda.read(data, consumer) == 0
    cuda.cuStreamWaitEvent(cuda.stream(), written, 0)
    assert cuda.read(data, consumer) == 0
    cuda.cuStreamWaitEvent(consumer, written, 0)
    assert cuda.read(data, consumer) == 7


@lazily
def test_synchronising_the_device_hides_no_race(cuda):
    data, seen, first, second = cuda.device(), cuda.pinned(), cuda.stream(), cuda.stream()
    cuda.witness(second)  # So that the read is not simply the first that is ready.
    cuda.write(data, 7, first)
    cuda.cuMemcpyAsync(seen, data, 4, second)
    cuda.cuCtxSynchronize()
    assert (word(seen).value, cuda.read(data, first)) == (0, 7)

    cuda.cuMemcpyAsync(seen, data, 4, second)
    cuda.write(data, 8, first)
    cuda.cuCtxSynchronize()
    assert word(seen).value == 8


class HappensBefore:
    """The documented order, as the set of all the writes that each stream and event follows."""

    def __init__(self, blocking, non_blocking):
        self.blocking = blocking
        self.follows = dict.fromkeys([LEGACY, *blocking, *non_blocking], frozenset())

    def ahead_of(self, stream):
        implied = self.blocking if stream == LEGACY else [LEGACY] * (stream in self.blocking)
        return self.follows[stream].union(*(self.follows[other] for other in implied))

    def queue(self, stream, more=()):
        self.follows[stream] = self.ahead_of(stream).union(more)
        return self.follows[stream]


@lazily
def test_a_synchronisation_runs_exactly_what_happens_before_it(cuda):
    for seed in range(150):
        chance = random.Random(seed)
        blocking = [PER_THREAD, cuda.stream(blocking=True), cuda.stream(blocking=True)]
        order = HappensBefore(blocking, [cuda.stream(), cuda.stream(), cuda.stream()])
        events = dict.fromkeys([cuda.result("cuEventCreate", 0) for _ in range(3)], frozenset())
        witnesses, finished = [], set()
        for step in chance.choices(
            ["write", "record", "wait", "sync", "join"], [5, 4, 4, 1, 1], k=40
        ):
            stream, event = chance.choice(list(order.follows)), chance.choice(list(events))
            if step == "write":
                order.queue(stream, [len(witnesses)])
                witnesses.append(cuda.witness(stream))
            elif step == "record":
                cuda.cuEventRecord(event, stream)
                events[event] = order.queue(stream)
            elif step == "wait":
                cuda.cuStreamWaitEvent(stream, event, 0)
                order.queue(stream, events[event])
            elif step == "sync":
                cuda.cuStreamSynchronize(stream)
                finished |= order.ahead_of(stream)
            else:
                cuda.cuEventSynchronize(event)
                finished |= events[event]
            assert (cuda.status("cuEventQuery", event) == 0) == (events[event] <= finished), seed
            idle = order.ahead_of(stream) <= finished
            assert (cuda.status("cuStreamQuery", stream) == 0) == idle, seed
            assert {i for i, each in enumerate(witnesses) if each.value} == finished, seed
        cuda.reset()


@in_both_modes
def test_a_long_chain_between_streams_runs_in_order(cuda):
    length, streams = 20_000, [cuda.stream(), cuda.stream()]
    cells, event = cuda.device(4 * length + 4), cuda.event(streams[0])
    cuda.write(cells, 7, streams[0])
    for i in range(length):
        cuda.cuEventRecord(event, streams[i % 2])
        cuda.cuStreamWaitEvent(streams[1 - i % 2], event, 0)
        cuda.cuMemcpyAsync(cells + 4 * i + 4, cells + 4 * i, 4, streams[1 - i % 2])
    assert cuda.read(cells + 4 * length, streams[0]) == 7


@lazily
def test_stream_zero_is_legacy_but_in_the_per_thread_variants(cuda):
    data = cuda.device()
    cuda.cuMemsetD32Async(data, 1, 1, 0)
    cuda.cuMemsetD32Async_ptsz(data, 1, 1, 0)
    cuda.cuMemsetD32Async_ptsz(data, 1, 1, LEGACY)
    cuda.cudaMemset(data, 1, 4)
    cuda.cudaMemset_ptds(data, 1, 4)
    assert [line[2] for line in cuda.trace()] == [LEGACY, PER_THREAD, LEGACY, LEGACY, PER_THREAD]


@lazily
def test_each_thread_has_its_own_per_thread_stream(cuda):
    mine = cuda.witness(PER_THREAD)
    assert in_thread(lambda: cuda.status("cudaStreamSynchronize", PER_THREAD)) == 0
    assert mine.value == 0
    assert in_thread(lambda: cuda.status("cudaStreamSynchronize", LEGACY)) == 0
    assert mine.value == 1


@lazily
def test_the_runtime_and_the_driver_share_one_model(cuda):
    data, producer = cuda.result("cudaMalloc", 4), cuda.result("cudaStreamCreateWithFlags", 1)
    consumer = cuda.stream()
    cuda.cudaMemsetAsync(data, 1, 4, producer)
    assert cuda.read(data, consumer) == 0
    cuda.cudaStreamWaitEvent(consumer, cuda.event(producer), 0)
    assert cuda.read(data, consumer) == 0x01010101


@lazily
def test_spinning_on_a_query_ends(cuda):
    for query in ("cuStreamQuery", "cuEventQuery"):
        stream = cuda.stream()
        written, unrelated = cuda.witness(stream), cuda.witness(cuda.stream())
        handle = stream if query == "cuStreamQuery" else cuda.event(stream)
        assert {cuda.status(query, handle) for _ in range(500)} == {NOT_READY}
        assert written.value == 0
        assert any(cuda.status(query, handle) == 0 for _ in range(5000))
        assert (written.value, unrelated.value) == (1, 0)


@lazily
def test_destroyed_handles_are_invalid_but_their_work_goes_on(cuda):
    stream, consumer = cuda.stream(), cuda.stream()
    written, event = cuda.witness(stream), cuda.event(stream)
    cuda.cuStreamWaitEvent(consumer, event, 0)
    cuda.cuStreamDestroy_v2(stream)
    cuda.cuEventDestroy_v2(event)
    live = cuda.event(consumer)
    assert not {stream, event} & {cuda.stream(), live}
    for bad in (stream, live, consumer + 1, 3, 2**40, 2**64 - 1):
        for name in ("cuStreamSynchronize", "cuStreamQuery", "cudaStreamDestroy"):
            assert cuda.status(name, bad) == INVALID_HANDLE
        assert cuda.status("cuStreamWaitEvent", bad, live, 0) == INVALID_HANDLE
        assert cuda.status("cuMemcpyAsync", 0, 0, 0, bad) == INVALID_HANDLE
    for bad in (event, consumer, 0):
        assert cuda.status("cuEventRecord", bad, consumer) == INVALID_HANDLE
    assert cuda.status("cuStreamDestroy_v2", LEGACY) == INVALID_HANDLE
    cuda.cuStreamSynchronize(consumer)
    assert written.value == 1


# When the host waits


@lazily
def test_copies_wait_as_documented(cuda):
    pageable = ctypes.create_string_buffer(4)
    places = {"pageable": pageable, "pinned": cuda.pinned(), "device": cuda.device()}
    waits = set()
    for name, *stream in (["cuMemcpy"], ["cuMemcpyAsync", LEGACY]):
        for source in places:
            for target in places:
                earlier = cuda.witness(LEGACY)
                getattr(cuda, name)(places[target], places[source], 4, *stream)
                if earlier.value:
                    waits.add((name, source, target))
    never = {("device", "device")}
    only_in_plain_form = {("pageable", "device"), ("pinned", "device"), ("device", "pinned")}
    plain = {(source, target) for source in places for target in places} - never
    assert waits == {("cuMemcpy", *pair) for pair in plain} | {
        ("cuMemcpyAsync", *pair) for pair in plain - only_in_plain_form
    }


@lazily
def test_a_pageable_source_is_read_at_once_and_a_pinned_one_when_the_copy_runs(cuda):
    data, pinned, pageable = cuda.device(8), cuda.pinned(), c_uint32(1)
    word(pinned).value = 1
    cuda.cuMemcpyHtoD_v2(data, byref(pageable), 4)
    cuda.cuMemcpyAsync(data + 4, pinned, 4, LEGACY)
    pageable.value = word(pinned).value = 2
    assert cuda.read(data, cuda.stream()) == 0
    assert (cuda.read(data, LEGACY), cuda.read(data + 4, LEGACY)) == (1, 2)


@lazily
def test_a_plain_fill_waits_only_for_memory_that_the_host_can_read(cuda):
    earlier, pinned = cuda.witness(LEGACY), cuda.pinned()
    cuda.cudaMemset(cuda.device(), 1, 4)
    assert earlier.value == 0
    cuda.cudaMemset(pinned, 1, 4)
    assert (earlier.value, word(pinned).value) == (1, 0x01010101)


@lazily
def test_freeing_waits_for_nothing_and_only_a_pool_takes_queued_memory_away(cuda):
    stream, seen = cuda.stream(), cuda.pinned()
    for data, left in ((cuda.device(), 7), (cuda.result("cuMemAllocAsync", 4, stream), 0xA5A5A5A5)):
        earlier = cuda.witness(stream)
        cuda.write(data, 7, stream)
        cuda.cuMemcpyAsync(seen, data, 4, stream)
        cuda.cudaFree(data)
        cuda.cuMemFreeHost(cuda.pinned())
        assert (earlier.value, cuda.status("cuMemcpyAsync", seen, data, 4, stream)) == (0, 1)
        cuda.cuStreamSynchronize(stream)
        assert word(seen).value == left


@lazily
def test_a_callback_runs_after_its_stream_with_no_further_call_and_drains_no_other(cuda):
    stream, gate, ran = cuda.stream(), cuda.pinned(), threading.Event()
    unrelated, seen = cuda.witness(cuda.stream()), []
    cuda.cuStreamWaitValue32_v2(stream, gate, 1, EQUAL)
    earlier = cuda.witness(stream)
    callback = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: seen.append(earlier.value) or ran.set())
    cuda.cuLaunchHostFunc(stream, callback, 0)
    later = cuda.witness(stream)
    assert not ran.wait(0.02)
    word(gate).value = 1
    assert ran.wait(60)
    assert (seen, unrelated.value, later.value) == ([1], 0, 0)
    cuda.cuStreamSynchronize(stream)
    assert later.value == 1


@lazily
def test_a_fault_shows_when_its_work_runs_and_then_lasts(cuda):
    stream = cuda.stream()
    cuda.dlconform_sim_fault(stream)
    cuda.cuStreamSynchronize(cuda.stream())
    assert cuda.status("cuStreamSynchronize", stream) == 700
    cuda.reset()
    assert cuda.status("cudaMalloc", byref(c_uint64()), 4) == cuda.status("cuCtxSynchronize") == 700


# Two devices


@lazily
def test_each_device_has_its_own_default_streams_events_and_memory(cuda):
    first, event = cuda.witness(LEGACY), cuda.event(LEGACY)
    cuda.cudaSetDevice(1)
    second, stream = cuda.witness(LEGACY), cuda.stream()
    assert (
        cuda.result("cuCtxGetDevice") == cuda.result("cuPointerGetAttribute", 9, cuda.device()) == 1
    )
    assert cuda.status("cuEventRecord", event, stream) == INVALID_HANDLE
    cuda.cuCtxSynchronize()
    assert (first.value, second.value) == (0, 1)
    cuda.cuStreamWaitEvent(stream, event, 0)
    cuda.cuStreamSynchronize(stream)
    assert first.value == 1
    assert cuda.status("cudaSetDevice", 2) == 101


@simulated(started=False)
def test_only_visible_devices_are_counted(cuda):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert cuda.status("cuInit", 0) == cuda.status("cudaGetDeviceCount", byref(c_int())) == 100
    for count, visible in enumerate(("0", "0,1"), 1):
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
        assert cuda.result("cudaGetDeviceCount") == count


@lazily
def test_mapped_memory_is_device_memory_until_it_is_unmapped(cuda):
    size = cuda.result("cuMemGetAllocationGranularity", 0, 0)
    start = cuda.result("cuMemAddressReserve", size, 0, 0, 0)
    physical = cuda.result("cuMemCreate", size, (c_int * 8)(1, 0, 1, 0), 0)
    cuda.cuMemMap(start, size, 0, physical, 0)
    cuda.write(start + 8, 7, LEGACY)
    assert (start % size, cuda.read(start + 8, LEGACY), faults(start)) == (0, 7, True)
    assert cuda.result("cuMemRetainAllocationHandle", start + 8) == physical
    cuda.cuMemUnmap(start, size)
    assert cuda.status("cuMemsetD8_v2", start, 0, 1) == INVALID_VALUE


# Capture


@lazily
def test_captured_work_never_runs_and_another_stream_must_join_again(cuda):
    stream, other = cuda.stream(), cuda.stream()
    for joins, status in ((True, 0), (False, 904)):
        cuda.cuStreamBeginCapture_v2(stream, RELAXED)
        cuda.cuStreamWaitEvent(other, cuda.event(stream), 0)
        captured = cuda.witness(other)
        if joins:
            cuda.cuStreamWaitEvent(stream, cuda.event(other), 0)
        assert cuda.status("cuStreamEndCapture", stream, byref(c_uint64())) == status
        cuda.cuCtxSynchronize()
        assert captured.value == 0


@lazily
def test_what_a_capture_forbids_fails_and_spoils_it(cuda):
    stream = cuda.stream()
    before = cuda.event(stream)
    for call, status in [
        (lambda: cuda.status("cuStreamSynchronize", stream), 900),
        (lambda: cuda.status("cuStreamQuery", stream), 900),
        (lambda: cuda.status("cudaDeviceSynchronize"), 900),
        (lambda: cuda.status("cuStreamWaitEvent", stream, before, 0), 905),
        (lambda: cuda.status("cuStreamWaitEvent", LEGACY, cuda.event(stream), 0), 906),
        (lambda: cuda.status("cuEventSynchronize", cuda.event(stream)), 907),
        (lambda: cuda.status("cuStreamSynchronize", cuda.stream()), 0),
    ]:
        cuda.cudaStreamBeginCapture(stream, RELAXED)
        assert call() == status
        ending = cuda.status("cudaStreamEndCapture", stream, byref(c_uint64()))
        assert ending == (901 if status else 0)


# Eager mode and gates


@eagerly
def test_eager_work_runs_at_once(cuda):
    stream = cuda.stream()
    assert cuda.witness(stream).value == 1
    assert cuda.status("cuStreamQuery", stream) == 0


@in_both_modes
def test_a_gate_holds_its_stream_and_those_that_wait_for_it(cuda):
    gate, data = cuda.pinned(), cuda.device()
    producer, ordered, racing = cuda.stream(), cuda.stream(), cuda.stream()
    cuda.cuStreamWaitValue32_v2(producer, gate, 1, EQUAL)
    cuda.write(data, 7, producer)
    cuda.cuStreamWaitEvent(ordered, cuda.event(producer), 0)
    cuda.reset()
    assert {cuda.status("cuStreamQuery", ordered) for _ in range(3000)} == {NOT_READY}

    seen = []
    reader = threading.Thread(target=lambda: seen.append(cuda.read(data, ordered)))
    reader.start()
    while not cuda.trace():
        time.sleep(0.001)
    # The reader is now waiting inside the library, which must still serve this thread.
    assert (cuda.read(data, racing), seen) == (0, [])
    word(gate).value = 1
    reader.join()
    assert seen == [7]


@eagerly
def test_an_opened_gate_lets_eager_work_through_at_the_next_call(cuda):
    at_least, both, neither = 0, 2, 3
    for flags, value, shut, opened in [
        (at_least, 5, 4, 6),
        (at_least, 2**32 - 1, 2**32 - 2, 0),
        (EQUAL, 5, 6, 5),
        (both, 4, 3, 6),
        (neither, 2**32 - 2, 1, 0),
    ]:
        gate, stream = cuda.pinned(), cuda.stream()
        word(gate).value = shut
        cuda.cuStreamWaitValue32_v2(stream, gate, value, flags)
        held = cuda.witness(stream)
        assert held.value == 0
        word(gate).value = opened
        cuda.result("cuDeviceGetCount")
        assert held.value == 1
    assert cuda.status("cuStreamWaitValue32_v2", stream, byref(c_uint32()), 1, 0) == INVALID_VALUE


# Memory


@lazily
def test_the_host_faults_on_device_memory_and_on_freed_memory(cuda):
    pinned, managed = cuda.pinned(), cuda.result("cuMemAllocManaged", 4, 1)
    assert [faults(address) for address in (cuda.device(), pinned, managed)] == [True, False, False]
    cuda.cuMemFreeHost(pinned)
    cuda.cuMemFree_v2(managed)
    assert faults(pinned)
    assert faults(managed)


@lazily
def test_copies_and_frees_check_their_addresses(cuda):
    data, freed, host = cuda.device(16), cuda.device(16), ctypes.create_string_buffer(32)
    cuda.cuMemFree_v2(freed)
    assert cuda.device(16) != freed
    for address, size in [
        (freed, 1),
        (data, 17),
        (data + 16, 1),
        (0, 1),
        (64, 1),
        (data, 2**64 - 1),
    ]:
        assert cuda.status("cuMemcpy", host, address, size) == INVALID_VALUE
        assert cuda.status("cuMemcpy", address, host, size) == INVALID_VALUE
        assert cuda.status("cuMemsetD8_v2", address, 0, size) == INVALID_VALUE
    assert cuda.status("cuMemcpyDtoH_v2", host, host, 1) == INVALID_VALUE
    assert cuda.status("cudaMemcpy", host, data, 1, ON_DEVICE) == INVALID_VALUE
    assert cuda.status("cuMemsetD32_v2", data + 1, 0, 1) == INVALID_VALUE
    for address in (freed, data + 1, cuda.pinned(), host):
        assert cuda.status("cuMemFree_v2", address) == INVALID_VALUE
    cuda.cuMemcpy(host, data + 15, 1)


@lazily
def test_a_read_that_a_free_overtakes_sees_poison(cuda):
    owner, reader, seen = cuda.stream(), cuda.stream(), cuda.pinned()
    data = cuda.result("cuMemAllocAsync", 4, owner)
    cuda.cuMemcpyAsync(seen, data, 4, reader)
    cuda.write(data, 1, reader)
    cuda.cuMemFreeAsync(data, owner)
    cuda.cuCtxSynchronize()
    assert word(seen).value == 0xA5A5A5A5


@lazily
def test_allocations_are_aligned_and_cost_nothing_until_touched(cuda):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    assert {cuda.device(size) % 256 for size in (1, 3, 255, 4097)} == {0}
    before, large = resident_bytes(), cuda.device(6 << 30)
    cuda.write(large + (5 << 30), 7, LEGACY)
    assert cuda.read(large + (5 << 30), LEGACY) == 7
    assert resident_bytes() - before < 64 << 20
    for size in (1 << 40, 2**64 - 1):
        assert cuda.status("cuMemAlloc_v2", byref(c_uint64()), size) == OUT_OF_MEMORY
    assert cuda.status("cuMemAlloc_v2", byref(c_uint64()), 0) == INVALID_VALUE
    assert cuda.result("cudaMalloc", 0) == 0


@lazily
def test_free_memory_is_the_total_less_live_allocations_on_the_device(cuda):
    def used():
        total = c_uint64()
        available = cuda.result("cuMemGetInfo_v2", byref(total))
        return total.value - available

    device, managed = cuda.device(100), cuda.result("cuMemAllocManaged", 20, 1)
    cuda.pinned(3)
    assert used() == 120
    cuda.cuMemFree_v2(device)
    assert used() == 20
    cuda.cuMemFree_v2(managed)
    assert used() == 0


@lazily
def test_spans_are_copied_through_every_kind_of_memory(cuda):
    managed, host = cuda.result("cuMemAllocManaged", 9, 1), ctypes.create_string_buffer(4)
    device, pinned = cuda.device(9), cuda.pinned(9)
    for source, target in pairwise(
        [b"abc", managed + 1, device + 6, pinned + 2, managed + 5, host]
    ):
        cuda.cuMemcpy(target, source, 3)
    assert (host.value, ctypes.string_at(managed, 9)) == (b"abc", b"\0abc\0abc\0")


@lazily
def test_pointer_attributes(cuda):
    def driver(address):
        memory_type, managed, range_start, range_size = 2, 8, 11, 12
        names = memory_type, managed, range_start, range_size
        return [cuda.result("cuPointerGetAttribute", name, address + 3) for name in names]

    def runtime(address):
        attributes = (c_uint64 * 11)()
        cuda.cudaPointerGetAttributes(attributes, address)
        return attributes[0] % 2**32, attributes[1], attributes[2]

    device, pinned, managed = cuda.device(9), cuda.pinned(9), cuda.result("cudaMallocManaged", 9, 1)
    assert (driver(device), runtime(device)) == ([2, 0, device, 9], (2, device, 0))
    assert (driver(pinned), runtime(pinned)) == ([1, 0, pinned, 9], (1, pinned, pinned))
    assert (driver(managed), runtime(managed)) == ([2, 1, managed, 9], (3, managed, managed))
    assert cuda.result("cuMemGetAddressRange_v2", None, device + 8) == device
    assert cuda.result("cuMemHostGetDevicePointer_v2", pinned, 0) == pinned

    buffer = ctypes.create_string_buffer(9)
    host = ctypes.addressof(buffer)
    assert cuda.status("cuPointerGetAttribute", byref(c_int()), 2, host) == INVALID_VALUE
    cuda.cudaHostRegister(host, 9, 0)
    assert driver(host) == [1, 0, host, 9]
    cuda.cudaHostUnregister(host)
    assert runtime(host) == (0, 0, host)


@in_both_modes
def test_fills_and_copies_of_rows(cuda):
    data, host = cuda.device(12), ctypes.create_string_buffer(12)
    cuda.cuMemsetD16_v2(data, 0x2E2D, 5)
    cuda.cudaMemcpy2D(data + 1, 4, b"ab cd ef", 3, 2, 3, TO_DEVICE)
    cuda.cudaMemset2D(data + 3, 8, ord("#"), 1, 2)
    cuda.cudaMemcpy(host, data, 12, TO_HOST)
    assert host.raw == b"-ab#-cd.-ef#"

    # CUDA_MEMCPY2D: x, y, type, host, device, array and pitch for each side, then the size.
    source, target = (1, 1, 2, 0, data, 0, 4), (0, 0, 1, ctypes.addressof(host), 0, 0, 2)
    cuda.cuMemcpy2D_v2((c_uint64 * 16)(*source, *target, 2, 2))
    assert host.raw[:4] == b"cdef"
    assert cuda.status("cudaMemcpy2D", host, 2, data, 4, 2, 4, TO_HOST) == INVALID_VALUE


# Set-up, refusals and the trace


@simulated(started=False)
def test_the_driver_needs_init_and_a_context_in_each_thread(cuda):
    def allocate():
        return cuda.status("cuMemAlloc_v2", byref(c_uint64()), 4)

    assert allocate() == NOT_INITIALIZED
    cuda.cuInit(0)
    assert allocate() == cuda.status("cuStreamSynchronize", 0) == INVALID_CONTEXT
    cuda.cudaFree(0)
    assert (allocate(), in_thread(allocate)) == (0, INVALID_CONTEXT)
    name = c_char_p()
    cuda.cuGetErrorName(INVALID_CONTEXT, byref(name))
    assert name.value == b"CUDA_ERROR_INVALID_CONTEXT"


@lazily
def test_the_library_starts_no_thread_and_survives_a_fork(cuda):
    data = cuda.device()
    cuda.write(data, 7, LEGACY)

    def child():
        assert cuda.read(data, LEGACY) == 7
        cuda.write(data, 8, LEGACY)
        cuda.cuCtxSynchronize()

    assert in_child(child) == 0
    assert cuda.read(data, LEGACY) == 7
    assert [task.name for task in Path("/proc/self/task").iterdir()] == [str(os.getpid())]


@lazily
def test_a_missing_call_fails_and_the_first_is_recorded_until_a_reset(cuda):
    assert cuda.missing() is None
    assert cuda.status("__cudaLaunchKernel") == cuda.status("cuModuleLoadData") == NOT_SUPPORTED
    assert cuda.missing() == "cudaLaunchKernel"
    cuda.cudaDeviceSynchronize()
    assert [cuda.status("cudaGetLastError") for _ in range(2)] == [NOT_SUPPORTED, 0]
    cuda.status("cudaLaunchKernel")
    cuda.reset()
    assert (cuda.missing(), cuda.status("cudaGetLastError")) == (None, 0)


@lazily
def test_a_failed_static_runtime_stays_on_record(cuda):
    assert cuda.status("cuGetExportTable") == NOT_SUPPORTED
    cuda.reset()
    assert cuda.missing() == "cuGetExportTable"


@lazily
def test_looking_up_gives_the_right_variant_or_a_stub_that_knows_its_name(cuda):
    def look_up(name, version=13000, flags=0):
        address = c_void_p()
        cuda.cuGetProcAddress_v2(name.encode(), byref(address), version, flags, None)
        return address.value

    for symbol, request in {
        "cuMemAlloc_v2": ("cuMemAlloc",),
        "cuMemcpyHtoD_v2_ptds": ("cuMemcpyHtoD", 7000, 2),
        "cuStreamQuery_ptsz": ("cuStreamQuery", 7000, 2),
        "cuEventQuery": ("cuEventQuery", 7000, 2),
        "cuCtxSynchronize": ("cuCtxSynchronize", 2000),
        "cuCtxSynchronize_v2": ("cuCtxSynchronize",),
    }.items():
        assert look_up(*request) == ctypes.cast(cuda.library[symbol], c_void_p).value

    stubs = [ctypes.CFUNCTYPE(c_int)(look_up(f"cuNovel{i}")) for i in range(1100)]
    assert cuda.missing() is None
    for i, name in {0: "cuNovel0", 900: "cuNovel900", 1099: "cuGetProcAddress"}.items():
        cuda.reset()
        assert stubs[i]() == NOT_SUPPORTED
        assert cuda.missing().endswith(name)


@lazily
def test_destroyed_events_leave_no_memory_behind_and_no_handle_is_used_twice(cuda):
    stream, handles = cuda.stream(), set()
    for _ in range(100):
        handles.add(event := cuda.event(stream))
        cuda.cuEventDestroy_v2(event)
    assert (len(handles), len({handle % 2**32 for handle in handles})) == (100, 1)
    cuda.event(stream)
    assert {cuda.status("cuEventQuery", handle) for handle in handles} == {INVALID_HANDLE}


@lazily
def test_the_trace_stops_growing(cuda):
    stream = cuda.stream()
    lengths = []
    for _ in range(2):
        for _ in range(3000):
            cuda.cuStreamSynchronize(stream)
        lengths.append(len(cuda.trace()))
    assert 500 < lengths[0] == lengths[1]


@lazily
def test_the_trace_lists_what_bears_on_order(cuda):
    data, pinned, stream = cuda.device(8), cuda.pinned(8), cuda.stream()
    earlier = cuda.witness(stream)
    cuda.reset()
    assert (earlier.value, cuda.trace()) == (1, [])
    cuda.cuStreamWaitValue32_v2(stream, pinned, 0, EQUAL)
    cuda.cuMemsetD32Async(data, 7, 2, stream)
    event = cuda.event(stream)
    cuda.cudaStreamWaitEvent_ptsz(0, event, 0)
    cuda.cuMemcpyDtoH_v2(pinned, data, 8)
    cuda.cuEventSynchronize(event)
    cuda.cudaDeviceSynchronize()
    assert cuda.trace() == [
        ("wait", "cuStreamWaitValue32_v2", stream, 0, 0, pinned, 4),
        ("fill", "cuMemsetD32Async", stream, 0, data, 0, 8),
        ("record", "cuEventRecord", stream, event, 0, 0, 0),
        ("wait", "cudaStreamWaitEvent", PER_THREAD, event, 0, 0, 0),
        ("copy", "cuMemcpyDtoH_v2", LEGACY, 0, pinned, data, 8),
        ("sync", "cuMemcpyDtoH_v2", LEGACY, 0, 0, 0, 0),
        ("sync", "cuEventSynchronize", stream, event, 0, 0, 0),
        ("sync", "cudaDeviceSynchronize", 0, 0, 0, 0, 0),
    ]
