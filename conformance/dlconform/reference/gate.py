"""Holds a stream back, so that whatever does not wait for it is sure to overtake it."""

from __future__ import annotations

import ctypes as ct
from functools import cache

from dlconform.reference import _native, simulated
from dlconform.reference.cuda import create, driver

_PORTABLE_AND_MAPPED = 3


@cache
def _word() -> tuple[int, int]:
    """Allocate a word of pinned memory, as the host and as the device address it."""
    host = create("cuMemHostAlloc", 4, _PORTABLE_AND_MAPPED)
    return host, create("cuMemHostGetDevicePointer_v2", host, 0)


def hold_back(stream: int, seconds: float, always: bool = False) -> None:
    """Keep whatever is queued on `stream` from now on from running until the time is up.

    A framework may rightly block the host until then, even with the GIL in hand, so a native
    thread opens the gate. Synchronise the device before the next call.

    The simulation runs nothing before something waits for it, so it gets a gate only with `always`.
    """
    if simulated.is_lazy() and not always:
        return
    host, device = _word()
    ct.c_uint32.from_address(host).value = 0
    _native.set_later(host, seconds)
    driver("cuStreamWaitValue32_v2", stream, device, 1, 0)
