"""Stream capture, during which work is recorded for a graph and nothing may wait for it."""

from __future__ import annotations

import ctypes as ct

from dlconform.reference.cuda import driver, make_wait, status_of


def begin_capture(stream: int) -> None:
    """Begin a capture in the relaxed mode, which forbids the least."""
    driver("cuStreamBeginCapture_v2", stream, 2)


def is_capturing(stream: int) -> bool:
    """Say whether work on a stream goes into a graph."""
    status = ct.c_int()
    driver("cuStreamIsCapturing", stream, ct.byref(status))
    return bool(status.value)


def end_capture(stream: int, other: int) -> str:
    """End a capture, which the `other` stream may have joined, and say what became of it."""
    if not is_capturing(stream):
        return "ended"
    graph = ct.c_void_p()
    try:
        if other != stream and is_capturing(other):
            make_wait(stream, other)
    except OSError:
        pass  # The capture is spoilt, as its end will say.
    if status_of("cuStreamEndCapture", stream, ct.byref(graph)):
        return "spoilt"
    driver("cuGraphDestroy", graph)
    return "intact"
