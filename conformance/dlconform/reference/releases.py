"""Hands memory to a framework and counts what comes back.

`dlconform.repro.stand_ins` has a twin of each definition here that needs no compiler.
"""

from __future__ import annotations

import ctypes as ct
import weakref
from typing import Any

import numpy as np

from dlconform.dtypes import DTYPES
from dlconform.reference import _native
from dlconform.reference.structs import Managed, PyBuffer, Versioned, int64s

_open: list[ReleaseCounter] = []
_overdue: list[ReleaseCounter] = []

_memoryview_of = ct.PYFUNCTYPE(ct.py_object, ct.c_void_p)(("PyMemoryView_FromBuffer", ct.pythonapi))


class Account(ct.Structure):
    """What the C deleter counts, and the memory that it overwrites."""

    _fields_ = (("outstanding", ct.c_int64), ("poison", ct.c_void_p), ("poison_size", ct.c_size_t))


class ReleaseCounter:
    """Counts the exports of one tensor that have not been released.

    `poison` is overwritten whenever the count falls to zero, as a real producer's allocator
    would sooner or later, and restored for the next export.
    """

    #: A None in each instance would make up for one that a consumer loses in each import.
    _poison: np.ndarray | None = None

    def __init__(self, poison: np.ndarray | None = None) -> None:
        self._account = Account()
        self._kept: list[object] = []
        if poison is not None:
            self._poison, self._values = poison, poison.copy()
            self._account.poison, self._account.poison_size = poison.ctypes.data, poison.nbytes
        _open.append(self)

    @property
    def outstanding(self) -> int:
        """The number of unreleased exports, which is negative if one was released twice."""
        return int(self._account.outstanding)

    def lend(self, managed: Managed, array: np.ndarray) -> object:
        if self._poison is not None and not self.outstanding:
            self._poison[...] = self._values
        self._kept += managed, array
        versioned = isinstance(managed, Versioned)
        return _native.lend(ct.addressof(managed), versioned, ct.addressof(self._account))

    def watch(self, exporter: Any) -> Any:
        """Count `exporter` as an export until it is destroyed."""
        self._account.outstanding += 1
        weakref.finalize(exporter, self._repay)
        return exporter

    def _repay(self) -> None:
        self._account.outstanding -= 1
        if self._poison is not None:
            self._poison.view("uint8")[...] = 0xA5


def lend(managed: Managed, array: np.ndarray) -> object:
    """Make the capsule for `managed`, which describes `array`."""
    return ReleaseCounter().lend(managed, array)


def reclaim() -> None:
    """Free what was released. The rest stays mapped, since a late release is legal."""
    _overdue.extend(counter for counter in _open if counter.outstanding)
    _open.clear()


class Buffer(_native.BufferExporter):
    """Lends `array` through the buffer protocol alone, with its strides exactly as they are."""

    def __init__(self, array: np.ndarray, read_only: bool = False) -> None:
        self.array = array
        # With no prefix, a format would promise the type's alignment.
        order = (
            ("=" if not array.flags.aligned else "")
            if array.dtype.isnative
            else array.dtype.byteorder
        )
        self.description = PyBuffer(
            buf=array.ctypes.data,
            len=array.nbytes,
            itemsize=array.itemsize,
            readonly=read_only,
            ndim=array.ndim,
            format=f"{order}{DTYPES[array.dtype.name].format}".encode(),
            shape=int64s(array.shape or None),
            strides=int64s(array.strides or None),
        )
        self.view = _memoryview_of(ct.addressof(self.description))
