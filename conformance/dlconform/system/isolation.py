"""Calls a function in another process, and brings back what it returns.

The child is watched as the suite's workers are. They are sent plain data, but it is a fork of the
caller, because nothing else is sure to hold the very same array.
"""

from __future__ import annotations

import math
import os
import pickle
import struct
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, NoReturn, TypeVar, cast

from dlconform.system import forking, keeper
from dlconform.system.child import ChildProcess
from dlconform.system.death import RETRIES, Died
from dlconform.system.threads import waits_for_a_lock
from dlconform.system.vitals import bytes_held
from dlconform_reports.errors import BadInput

T = TypeVar("T")

#: A fork that sleeps for this long is taken to be waiting for a thread that it does not have.
_STALL = 0.5
#: What is sent before the work begins: the id of the process that does it.
_STARTED = struct.Struct("!I")

#: Whether this process is under a keeper, which then serves its children too.
_is_kept = False


class _NeverStarted(Exception):
    """A fork was made while another thread held a lock that it needs, such as that of malloc."""


class ForkUnfit(Exception):
    """A fork cannot answer the question, since it lacks the threads of its parent."""


@dataclass(frozen=True)
class Isolation:
    """Says how long a child may take, and what a stalled one means."""

    seconds: float = math.inf
    #: A stall raises `ForkUnfit`, counts as a hang at once, or is waited out.
    on_stall: Literal["doubt", "hang", "wait"] = "wait"
    #: Whether only a wait for a lock is a stall, and a sleep or a slow read is not.
    locks_only: bool = False

    def fork(self, work: Callable[[], T]) -> T:
        """Return `work()` from a fork. Raise `Died` if the fork crashes or hangs."""
        for _ in range(RETRIES):
            with suppress(_NeverStarted), _Errand(self, bytes_held(os.getpid())) as errand:
                return errand.fork(work)
        raise Died("hangs as soon as it is forked", "")

    def attempt(self, work: Callable[[], T]) -> T | None:
        """Return `work()` from a fork, or None if it raises, crashes or hangs."""

        def quietly() -> T | None:
            with suppress(Exception):
                return work()
            return None

        with suppress(Died):
            return self.fork(quietly)
        return None

    def spawn(self, work: Callable[[], T]) -> T:
        """Return `work()` from a new interpreter, which imports from where this one does."""
        with tempfile.TemporaryFile() as request:
            pickle.dump(work, request, protocol=5)
            request.seek(0)
            with _Errand(self, os.fstat(request.fileno()).st_size) as errand:
                return cast(T, errand.spawn(request))


class _Errand(ChildProcess, AbstractContextManager["_Errand"]):
    """A child that says which process does its work, sends one pickled answer, and exits."""

    def __init__(self, isolation: Isolation, inherited: int) -> None:
        super().__init__(inherited)
        self._isolation, self._forked = isolation, False
        self._activity, self._active_at = "", time.monotonic()

    def __exit__(self, *_: object) -> None:
        self.kill()

    def fork(self, work: Callable[[], T]) -> T:
        self._forked = True
        try:
            self.pid = self._child = forking.fork() or self._run_forked(work)
        finally:
            self._close_far_ends()
        return cast(T, self._answer())

    def spawn(self, request: IO[bytes]) -> object:
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        self._spawn(command, environment, request.fileno())
        return self._answer()

    def _run_forked(self, work: Callable[[], object]) -> NoReturn:
        try:
            forking.cut_loose(self._far_channel, self._far_output)
            os.setsid()  # Ctrl-C is for the caller, which then ends its children.
            _work_and_reply(work, self._far_channel)
        finally:
            os._exit(1)

    def _answer(self) -> object:
        try:
            if self._read_until(lambda: bool(self._received), math.inf):
                [self.pid] = _STARTED.unpack_from(self._received)
                self._read_until(lambda: False, self._isolation.seconds)
        except Died as death:
            if death.hung and self._isolation.on_stall == "doubt":
                raise ForkUnfit from None
            raise
        if len(self._received) <= _STARTED.size:
            raise Died.of_status(0, self.log)
        returned, value = pickle.loads(memoryview(self._received)[_STARTED.size :])
        if returned:
            return value
        try:
            raise value
        finally:
            del value  # Or a cycle through this frame would keep the caller's array alive.

    def _check(self) -> None:
        super()._check()
        isolation = self._isolation
        if not self._received:
            if self._forked and self._idle_for(locks_only=False) > _STALL:
                raise _NeverStarted
        elif isolation.on_stall != "wait" and self._idle_for(isolation.locks_only) > _STALL:
            raise Died("hangs", self.log, hung=True)

    def _idle_for(self, locks_only: bool) -> float:
        """Measure how long its main thread has slept, with no thread getting any work done."""
        process = Path(f"/proc/{self.pid}")
        try:
            fields = (process / "stat").read_text().rpartition(")")[2].split()
            wakings = (process / "status").read_text().partition("voluntary")[2]
            on_lock = waits_for_a_lock(self.pid)
        except OSError:
            return 0
        # A library that waits for one of its threads may wake now and then to look for signals.
        activity = f"{fields[11:13]} {'' if on_lock else wakings}"
        if fields[0] != "S" or activity != self._activity or (locks_only and not on_lock):
            self._activity, self._active_at = activity, time.monotonic()
        return time.monotonic() - self._active_at


def _work_and_reply(work: Callable[[], object], channel: int) -> NoReturn:
    global _is_kept
    if _is_kept:
        keeper.die_with_parent()
    else:
        keeper.continue_under_keeper(forking.fork)
        _is_kept = True
    warnings.resetwarnings()
    os.write(channel, _STARTED.pack(os.getpid()))
    try:
        reply = True, work()
    except (BadInput, ForkUnfit) as error:
        reply = False, error
    except SystemExit as error:
        os._exit(error.code if isinstance(error.code, int) else 1)
    except Exception:
        reply = False, RuntimeError(f"dlconform went wrong:\n{traceback.format_exc()}")
    # The socket closes only as the process ends, so that the parent need not then wait for that.
    with os.fdopen(channel, "wb", closefd=False) as stream:
        pickle.dump(reply, stream, protocol=5)
    os._exit(0)


def serve() -> NoReturn:
    """Answer the request on standard input. This is the program that `spawn` starts."""
    forking.is_the_users = False
    _work_and_reply(lambda: pickle.load(sys.stdin.buffer)(), int(sys.argv[1]))
