"""What a script has in place of the reference's `releases` and `gate`, which need compiled code."""

from __future__ import annotations

import ctypes as ct
import sys
import threading
import weakref
from typing import Any

import numpy as np

from dlconform.reference.cuda import create, driver
from dlconform.reference.structs import Managed, capsule_name, libc, new_capsule


def lend(managed: Managed, owner: object) -> object:
    """Make a capsule.

    Nothing is ever freed here, so any harmless function will do as the deleter.
    """
    name = b"dltensor_versioned" if hasattr(managed, "flags") else b"dltensor"
    managed.deleter = managed.deleter or ct.cast(libc.getpid, ct.c_void_p).value
    ct.pythonapi["Py_IncRef"](ct.py_object((managed, owner, name)))
    return new_capsule(ct.addressof(managed), name, None)


class CtypesReleaseCounter:
    """Counts unreleased exports, and overwrites `poison` when there are none."""

    def __init__(self, poison: np.ndarray | None = None) -> None:
        self.poison, self.balance = poison, 0
        self.capsules: list[object] = []
        self.deleter = ct.CFUNCTYPE(None, ct.c_void_p)(self.repay)

    def repay(self, managed: int | None = None) -> None:
        self.balance -= 1
        if self.poison is not None and not self.balance:
            self.poison.view("uint8")[...] = 0xA5

    def lend(self, managed: Managed, array: np.ndarray) -> object:
        self.balance += 1
        managed.deleter = ct.cast(self.deleter, ct.c_void_p).value
        self.capsules.append(lend(managed, (array, self)))
        return self.capsules[-1]

    def watch(self, exporter: Any) -> Any:
        self.balance += 1
        weakref.finalize(getattr(exporter, "obj", exporter), self.repay)
        return exporter

    @property
    def outstanding(self) -> int:
        """A capsule that was dropped unconsumed counts as released by its destructor."""
        counts = list(map(sys.getrefcount, self.capsules))
        names = map(capsule_name, self.capsules)
        return self.balance - sum(
            n == 2 and b"used" not in s for n, s in zip(counts, names, strict=True)
        )


def Buffer(array: np.ndarray, read_only: bool = False) -> memoryview:
    """Offer an array by the buffer protocol alone."""
    view = array.view()
    view.flags.writeable = not read_only
    return view.data


def hold_back(stream: int, seconds: float, always: bool = True) -> None:
    """Have what is queued on `stream` from now on wait until a timer sets a word of memory."""
    word = create("cuMemHostAlloc", 4, 2)
    ct.memset(word, 0, 4)
    driver("cuStreamWaitValue32_v2", stream, create("cuMemHostGetDevicePointer_v2", word, 0), 1, 0)
    threading.Timer(seconds, ct.memset, (word, 1, 1)).start()
