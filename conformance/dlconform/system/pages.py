"""Keeps a fork's writes away from the memory that it shares with the user's process.

A fork has its own copy of ordinary memory. A memory map or a shared segment is still the user's.
"""

from __future__ import annotations

import ctypes as ct
import mmap
from bisect import bisect
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

libc = ct.CDLL(None)
_MAP_FIXED = 0x10
_mmap = ct.CFUNCTYPE(ct.c_void_p, ct.c_void_p, ct.c_size_t, *[ct.c_int] * 3, ct.c_long)(
    ("mmap", libc)
)


class MemoryMapping(NamedTuple):
    """One range of a process's address space."""

    start: int
    end: int
    permissions: str
    path: str


def mappings(after: int = 0) -> Iterator[MemoryMapping]:
    """Yield the mappings of this process that end after an address, in order."""
    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    return map(_mapping, lines[bisect(lines, after, key=lambda line: _mapping(line).end) :])


def _mapping(line: str) -> MemoryMapping:
    span, permissions, _, _, _, *path = line.split(maxsplit=5)
    start, end = (int(each, 16) for each in span.split("-"))
    return MemoryMapping(start, end, permissions, "".join(path))


def gpu_is_in_use() -> bool:
    """Say whether this process has mapped an NVIDIA device, which no fork can use."""
    return any(each.path.startswith("/dev/nvidia") for each in mappings())


def _within(span: range) -> Iterator[MemoryMapping]:
    """Give the parts of the mappings that hold these addresses, in whole pages."""
    first, last = span.start - span.start % mmap.PAGESIZE, span.stop + -span.stop % mmap.PAGESIZE
    for each in takewhile(lambda each: each.start < last, mappings(first) if span else ()):
        yield each._replace(start=max(each.start, first), end=min(each.end, last))


def is_readable(span: range) -> bool:
    """Say whether every address in a span can be read."""
    pages = [each for each in _within(span) if each.permissions.startswith("r")]
    covered = sum(min(each.end, span.stop) - max(each.start, span.start) for each in pages)
    return covered == max(0, span.stop - span.start)


def is_protected(span: range) -> bool:
    """Say whether some page in a span can be read and not written."""
    return any(each.permissions.startswith("r-") for each in _within(span))


def protect(span: range) -> None:
    """Make the pages of a span read-only."""
    for each in _within(span):
        libc.mprotect(ct.c_void_p(each.start), ct.c_size_t(each.end - each.start), mmap.PROT_READ)


def seal(span: range) -> None:
    """Make a write fault wherever the user's process would see it."""
    for each in _within(span):
        if each.permissions == "rw-s":
            protect(range(each.start, each.end))


def make_private(span: range, *, unprotect: bool = False) -> None:
    """Put a copy in place of writable shared pages, and with `unprotect` of read-only ones too."""
    for start, end, permissions, _ in _within(span):
        if permissions == "rw-s" or (unprotect and permissions.startswith("r-")):
            saved = ct.string_at(start, end - start)
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            if _mmap(start, end - start, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0) != start:
                raise OSError("mmap failed")
            ct.memmove(start, saved, len(saved))
