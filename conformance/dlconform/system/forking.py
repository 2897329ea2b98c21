"""Forks the user's process without disturbing it, and cuts the child loose from it."""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import os
import signal
import sys
import warnings
from contextlib import suppress
from itertools import tee
from operator import call
from pathlib import Path

from dlconform.system import descriptors
from dlconform.system.pages import mappings

#: The caller's streams stay referenced in a child, where closing them would flush them again.
_inherited: list[object] = []
#: Whether this process is the user's or a fork of it, and not an interpreter that we started.
is_the_users = True


def fork() -> int:
    """Fork. In the user's process, the handlers that C libraries have registered do not run.

    OpenBLAS's handler stops its threads, which hangs the parent if another thread is using them.
    The child never collects the caller's garbage, which may flush or delete files as it goes.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        if not (pid := _fork()):
            gc.freeze()
        return pid
    finally:
        if collecting:
            gc.enable()


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They warn of the stalls that the caller watches for.
        if not is_the_users or not hasattr(ctypes.pythonapi, "_Fork"):
            return os.fork()
        before, in_parent, in_child = (
            ctypes.PYFUNCTYPE(None)((f"PyOS_{name}", ctypes.pythonapi))
            for name in ("BeforeFork", "AfterFork_Parent", "AfterFork_Child")
        )
        # Iterators make the three calls, as `os.fork` does, with no bytecode in between. At any
        # bytecode the child might hand the GIL to a thread that it does not have.
        pids, same = tee(map(call, [ctypes.pythonapi["_Fork"]]))
        after = map({0: in_child}.get, same, [in_parent])
        [(_, pid, _)] = zip(map(call, [before]), pids, map(call, after), strict=True)
    if pid < 0:
        raise OSError("fork failed")
    return int(pid)


def cut_loose(answer: int, log: int) -> None:
    """Keep a child away from the caller's files, terminal, handlers and thread pools."""
    os.dup2(log, 1)
    os.dup2(log, 2)
    descriptors.unshare(keep=(1, 2, answer))
    _inherited.extend((sys.stdout, sys.stderr))
    sys.stdout = sys.stderr = os.fdopen(2, "w", 1, errors="replace", closefd=False)
    sys.settrace(None)
    faulthandler.disable()
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGALRM, signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    _stop_using_openmp_threads()


def _stop_using_openmp_threads() -> None:
    """Keep a fork from waiting for OpenMP's pool, which stayed behind in its parent."""
    for path in {each.path for each in mappings() if "omp" in each.path}:
        if Path(path).name.startswith(("libgomp", "libiomp", "libomp")):
            with suppress(OSError, AttributeError):
                ctypes.CDLL(path, os.RTLD_NOLOAD).omp_set_num_threads(1)
