"""What the simulated CUDA library tells about itself, from inside a worker."""

from __future__ import annotations

import ctypes as ct
import os
from typing import NamedTuple

from dlconform.reference.cuda import libcuda


class DriverCall(NamedTuple):
    """One entry in the simulation's trace."""

    #: "copy", "fill", "record", "wait" or "sync".
    kind: str
    name: str
    #: 0 for the whole device.
    stream: int
    event: int
    size: int


def is_loaded() -> bool:
    """Say whether the CUDA library in this process is the simulation."""
    return hasattr(libcuda(), "dlconform_sim_reset")


def is_lazy() -> bool:
    """Say whether the simulation puts work off until something waits for it."""
    return is_loaded() and os.environ.get("DLCONFORM_SIM_EAGER") != "1"


def reset() -> None:
    """Run the work that can run, and forget the calls so far."""
    libcuda().dlconform_sim_reset()


def missing() -> str:
    """Name the first call since the reset that the simulation lacks, if there was one."""
    return _text("dlconform_sim_missing")


def calls() -> list[DriverCall]:
    """List the calls in the simulation's trace."""
    rows = (line.split("\t") for line in _text("dlconform_sim_trace").splitlines())
    return [DriverCall(kind, name, int(s), int(e), int(n)) for kind, name, s, e, _, _, n in rows]


def _text(function: str) -> str:
    return (ct.CFUNCTYPE(ct.c_char_p)((function, libcuda()))() or b"").decode()
