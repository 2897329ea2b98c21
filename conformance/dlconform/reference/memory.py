"""Memory at a chosen alignment, between pages that fault when touched."""

from __future__ import annotations

import ctypes as ct
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from dlconform.reference.structs import libc


def guarded(size: int) -> np.ndarray:
    """Map zeroed bytes that end at a guard page. Pages that nobody touches cost no memory."""
    page, body = mmap.PAGESIZE, size + -size % mmap.PAGESIZE
    flags = mmap.MAP_PRIVATE | 0x4000 * (size > 2**31)  # MAP_NORESERVE: it may exceed the memory.
    pages = np.frombuffer(mmap.mmap(-1, page + body + page, flags), "uint8")
    for guard in (pages, pages[-page:]):
        libc.mprotect(ct.c_void_p(guard.ctypes.data), page, 0)
    return pages[-page - size : -page]


def place(values: np.ndarray, at: int = 0) -> np.ndarray:
    """Make a copy of `values` that starts `at` bytes past a 256-byte boundary."""
    raw = guarded(values.nbytes + -(values.nbytes + at) % 256)
    memory: np.ndarray = np.ndarray(values.shape, values.dtype, raw)
    memory[...] = values
    return memory


def aligned(values: np.ndarray, at: int = 0) -> np.ndarray:
    """Make a copy of `values` that starts `at` bytes past a 256-byte boundary."""
    raw = np.empty(values.nbytes + 256, "uint8")
    memory: np.ndarray = np.ndarray(values.shape, values.dtype, raw, (at - raw.ctypes.data) % 256)
    memory[...] = values
    return memory


def offsets_given(
    make: Callable[[np.ndarray], Any], address: Callable[[Any], int], at: int, unit: np.ndarray
) -> set[int]:
    """Return how far past a 64-byte boundary arrays start, if made from values `at` bytes past."""
    arrays = [make(aligned(unit.repeat(length, -1), at)) for length in range(1, 65, 2)]
    offsets = set()
    for array in arrays:
        with suppress(Exception):  # A refusal to export is for the rules to meet.
            offsets.add(address(array) % 64)
    return offsets or {0}


def first_at(at: int, make: Callable[[], Any], address: Callable[[Any], int]) -> Any:
    """Make arrays until the allocator gives one that starts `at` bytes past a 64-byte boundary."""
    kept = [make()]
    with suppress(Exception):  # A refusal to export is for the rules to meet.
        while address(kept[-1]) % 64 != at and len(kept) < 200:
            kept += np.empty(1024 + 16 * len(kept) // 2, "uint8"), make()
    return kept[-1]


def aligned_bytearray(size: int) -> bytearray:
    """Allocate a bytearray of at least this size, at a multiple of 256."""
    owner = bytearray(size + 256)
    skip = -np.frombuffer(owner, "uint8").ctypes.data % 256
    del owner[:skip]  # Moves the start without reallocating, while most of the block is in use.
    return owner


def pages_of(array: np.ndarray) -> tuple[ct.c_void_p, ct.c_size_t]:
    """Give the start and the length of an array's pages, as libc takes them."""
    lead = array.ctypes.data % mmap.PAGESIZE
    return ct.c_void_p(array.ctypes.data - lead), ct.c_size_t(lead + array.nbytes)


def write_protect(memory: np.ndarray) -> None:
    """Make a write to this memory kill the process."""
    if libc.mprotect(*pages_of(memory), mmap.PROT_READ):
        raise OSError("mprotect failed")


def is_write_protected(array: np.ndarray) -> bool:
    """Say whether a store would fault.

    The kernel is asked to put the first byte back, and says no where a store would fault.
    """
    reader, writer = os.pipe()
    try:
        first = ct.c_void_p(array.ctypes.data)
        return bool(libc.write(writer, first, 1) == 1 and libc.read(reader, first, 1) != 1)
    finally:
        os.close(reader)
        os.close(writer)


def poison_freed_memory(byte: int = 0xA5) -> None:
    """Have glibc overwrite what is freed, which otherwise often still reads right.

    A byte of 0 ends it.
    """
    if hasattr(libc, "mallopt"):
        libc.mallopt(-6, byte)


def is_promoted(shape: tuple[int, ...], offered: tuple[int, ...]) -> bool:
    """Say whether `shape` is `offered` with further axes of extent 1."""
    long_axes = [[extent for extent in each if extent != 1] for each in (shape, offered)]
    return len(shape) > len(offered) and long_axes[0] == long_axes[1]


def same_values(array: np.ndarray, values: np.ndarray) -> bool:
    """Say whether two arrays hold the same values, in whatever shapes."""
    return bool(np.array_equal(array.ravel(), values.ravel()))


def count_unequal(array: np.ndarray, values: np.ndarray) -> int:
    """Count the elements that differ. If there are too few or too many, none is right."""
    if np.size(array) != values.size:
        return values.size
    array = np.reshape(array, values.shape)
    if not (differs := array != values).any():
        return 0
    return int(np.count_nonzero(differs & ((array == array) | (values == values))))


def is_unmapped(array: np.ndarray) -> bool:
    """Say whether some page of `array` has gone back to the system."""
    return isinstance(array, np.ndarray) and bool(libc.msync(*pages_of(array), 1))


def condition(array: np.ndarray, values: np.ndarray) -> str:
    """Say whether `array` still holds `values`, without touching unmapped pages."""
    intact = not is_unmapped(array) and np.array_equal(array, values)
    return "intact" if intact else "freed or overwritten"


def condition_after_write(array: np.ndarray, old: np.ndarray, new: np.ndarray) -> str:
    """Say whether `array` holds the new values, or has been left its old ones."""
    return "intact" if condition(array, old) == "intact" else condition(array, new)


def sees_writes(array: np.ndarray, read: Callable[[], np.ndarray]) -> bool:
    """Say whether a write to `array` shows in what `read` returns. The write is undone."""
    before, saved = read().tobytes(), array.copy()
    one = b"\1" if array.dtype.type is np.void else 1
    array[...] = np.zeros_like(saved) if any(saved.tobytes()) else one
    after = read().tobytes()
    array[...] = saved
    return before != after


def overrun(array: np.ndarray, memory: np.ndarray) -> int:
    """Count the bytes by which a compact `array` that starts inside `memory` passes its end."""
    start = array.ctypes.data - memory.ctypes.data
    return max(0, start + array.nbytes - memory.nbytes) if 0 <= start < memory.nbytes else 0
