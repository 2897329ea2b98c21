"""Makes sure that nothing which a process starts outlives it.

Killing a process group misses a child that has a session of its own, and nobody kills the group if
the supervisor itself is killed. So the work is done under a *keeper*: a parent that does nothing
else, adopts every orphan, and kills them all when the work ends or its own parent is gone.

This module imports only the standard library, so that it forks before any library has threads.
"""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36
_AWAITED = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def die_with_parent() -> None:
    """Have this process killed when the thread that started it ends."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def continue_under_keeper(fork: Callable[[], int] = os.fork) -> None:
    """Fork, and return only in the child. The parent keeps it, and ends with the same status."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    parent, keeper = os.getppid(), os.getpid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, no status can be had.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    if child := fork():
        os.closerange(0, os.sysconf("SC_OPEN_MAX"))  # A pipe must close when the child closes it.
        status = _wait_for(child) if os.getppid() == parent else -signal.SIGKILL
        _kill_descendants(child)
        _end_with(status)
    os.setpgid(0, 0)
    die_with_parent()
    if os.getppid() != keeper:
        os._exit(1)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def dismiss(keeper: int) -> None:
    """Tell a keeper to kill all that it keeps. It ends once they have."""
    os.kill(keeper, signal.SIGTERM)
    os.kill(keeper, signal.SIGCONT)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _wait_for(child: int) -> int:
    """Reap orphans until the child ends or the keeper is dismissed, and return the status."""
    while signal.sigwait(_AWAITED) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1])
    return -signal.SIGKILL


def _kill_descendants(child: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    with suppress(ChildProcessError):
        # As each dies, its own children become ours.
        while os.waitpid(-1, os.WNOHANG)[0] or _kill_children():
            pass


def _kill_children() -> bool:
    """Kill and reap the present children, and say whether there were any."""
    killed = []
    for pid in _children():
        with suppress(PermissionError):
            os.kill(pid, signal.SIGKILL)
            killed.append(pid)
    for pid in killed:
        os.waitpid(pid, 0)
    return bool(killed)


def _children() -> Iterator[int]:
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(status.parent.name)


def _end_with(status: int) -> NoReturn:
    if status < 0:
        _prctl(_PR_SET_DUMPABLE, 0)  # The system must not report a second crash.
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    os._exit(status)
