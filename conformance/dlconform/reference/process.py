"""Observations of the whole process: its memory, its threads and its exit."""

from __future__ import annotations

import ctypes as ct
import gc
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dlconform.reference.structs import Managed, libc
from dlconform.system.heap import bytes_in_use, bytes_resident


def raised(action: Callable[[], object]) -> Exception | None:
    """Return what `action` raises, without the traceback that would keep a capsule alive."""
    try:
        action()
    except Exception as error:
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
    return None


def settled(count: Callable[[], int], seconds: float, *nudges: Callable[[], object]) -> int:
    """Wait for `count()` to fall to 0. A release may wait for a collection or the next call."""
    deadline = time.monotonic() + seconds
    while True:
        gc.collect()
        for nudge in nudges:
            nudge()
        if count() <= 0 or time.monotonic() > deadline:
            return max(count(), 0)
        time.sleep(0.005)


def leak_per_call(
    action: Callable[[], object],
    calls: int,
    allowed: int,
    *gauges: Callable[[], int],
    unit: int = 1,
    patience: float = 0,
    rounds_allowed: int = 10,
) -> int:
    """Measure the growth in the second flattest round. Caches and pools level off; a leak does not.

    One flat round proves nothing, since something older may have been freed in it. Memory that
    comes back by itself within `patience` seconds was waiting for a timer, and is no leak either.
    """
    rounds, levels = list[int](), list[list[int]]()
    # What a timer frees is scattered over the heap, whose pages therefore stay resident.
    gauges = bytes_in_use, *([bytes_resident] if not patience else []), *gauges

    def growth_since(level: list[int]) -> int:
        return max(0, *(gauge() - was for gauge, was in zip(gauges, level, strict=True)))

    while len(rounds) < 2 or (rounds[1] > allowed and len(rounds) < rounds_allowed):
        levels.append([gauge() for gauge in gauges])
        for _ in range(calls):
            action()
        gc.collect()
        rounds = sorted([*rounds, growth_since(levels[-1]) // calls])
    deadline = time.monotonic() + patience
    while rounds[1] > allowed and time.monotonic() < deadline:
        time.sleep(0.1)
        rounds[1] = min(rounds[1], growth_since(levels[1]) // (calls * len(levels[1:])))
    return round(rounds[1] / unit) * unit


def keeps_memory(action: Callable[[], object]) -> bool:
    """Take a quick look at whether each call keeps as much as one object or one allocation."""
    return leak_per_call(action, 40, 16, rounds_allowed=5) > 16


def references_lost(action: Callable[[], object], calls: int, *objects: object) -> list[int]:
    """Count the references that each object loses in a call, and give them back at the end."""
    spare = objects * 8 * calls
    gc.collect()
    before = list(map(sys.getrefcount, objects))
    for _ in range(calls):
        with suppress(Exception):
            action()
    gc.collect()
    lost = list(map(int.__sub__, before, map(sys.getrefcount, objects)))
    for each, count in zip(objects, lost, strict=True):
        for _ in range(count):
            ct.pythonapi["Py_IncRef"](ct.py_object(each))
    del spare
    return [max(0, round(count / calls)) for count in lost]


def bytes_per_hop(hop: Callable[[Any], Any], array: Any, hops: int) -> int:
    """Measure what each link in a chain of arrays keeps alive, then release them one by one."""
    chain = [hop(array)]
    before = bytes_in_use()
    for _ in range(hops):
        chain.append(hop(chain[-1]))
    kept = bytes_in_use() - before
    while chain:
        chain.pop()
    return max(0, kept // hops)


def forms_a_chain(hop: Callable[[Any], Any], array: Any) -> bool:
    """Say whether memory grows as `array` is passed on, though only the last result is kept."""
    last = [array]

    def pass_on() -> None:
        last[0] = hop(last[0])

    return keeps_memory(pass_on)


def on_a_stack(size: int, action: Callable[[], object]) -> None:
    """Run `action` on a thread with this much stack, whatever `ulimit` gives the main one."""
    default = threading.stack_size(size)
    thread = threading.Thread(target=action)
    thread.start()
    threading.stack_size(default)
    thread.join()


def chain_of(hop: Callable[[Any], Any], array: Any, hops: int) -> Callable[[], None]:
    """Pass `array` on `hops` times, and return a function that drops the result."""
    last = [array]
    for _ in range(hops):
        last[0] = hop(last[0])

    def release() -> None:
        last.clear()
        for _ in range(hops):  # A library that defers releases lets go of a link at each one.
            gc.collect(0)

    return release


def stack_used(action: Callable[[], object]) -> int:
    """Measure how deep into a thread's stack `action` writes, in bytes, up to 4 MiB."""
    depths = []

    def measure() -> None:
        attributes, bottom, size = (ct.c_long * 16)(), ct.c_void_p(), ct.c_size_t()
        thread = ct.c_ulong(threading.get_ident())
        libc.pthread_getattr_np(thread, attributes)
        libc.pthread_attr_getstack(attributes, ct.byref(bottom), ct.byref(size))
        libc.pthread_attr_destroy(attributes)
        action()
        top = ct.string_at((bottom.value or 0) + size.value - 2**22, 2**22)
        depths.append(len(top.lstrip(b"\0")))

    # glibc keeps no stack of this size for reuse, so it is zero wherever nothing has written.
    on_a_stack(64 * 2**20, measure)
    return depths[0]


def stack_per_hop(hop: Callable[[Any], Any], array: Any, hops: int) -> float:
    """Measure how much more stack it takes to release a chain, for each link that it has."""
    short, long = (stack_used(chain_of(hop, array, count)) for count in (hops, 2 * hops))
    # A depth near the most that can be measured may stand for far more.
    return (long if long > 2**21 else long - short) / hops


def release_on_native_thread(managed: Managed) -> None:
    """Run the deleter as a thread's whole body. ctypes lets go of the GIL while it waits."""
    thread = ct.c_void_p()
    if libc.pthread_create(ct.byref(thread), None, ct.c_void_p(managed.deleter), ct.byref(managed)):
        raise OSError("pthread_create failed")
    libc.pthread_join(thread, None)


def release_after_shutdown(managed: Managed) -> None:
    """Have the deleter called at exit, as the destructor of a C++ static would be."""
    libc["__cxa_atexit"](ct.c_void_p(managed.deleter), ct.byref(managed), None)


def destroy_while_raising(make: Callable[[], object]) -> object:
    """Have the interpreter destroy what `make` returns while ZeroDivisionError is pending."""
    return make(), 1 / 0
