"""The supervisor's handle on one worker process."""

from __future__ import annotations

import json
import os
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar, get_args

import msgspec

from dlconform.system.child import ChildProcess
from dlconform.system.death import Died
from dlconform.system.vitals import IdleTime
from dlconform.workers.interpreter import command
from dlconform.workers.messages import (
    Exit,
    Fork,
    Forked,
    Poll,
    Polled,
    Reply,
    Request,
    Returned,
    RunFunction,
    RunScript,
    Started,
    Trying,
    encode_request,
)

#: Idle threads of OpenMP and OpenBLAS would otherwise spin on the cores that other workers need.
_COURTESY = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}
#: How long a worker must be asleep to count as hung, where a hang is known already.
IDLE_SECONDS = 3.0
_CROWD, _GATHERING = 30, 0.004
_REPLIES = {kind.__name__: kind for kind in get_args(Reply)}

Answer = TypeVar("Answer", bound=Reply)


def _decoded(line: bytes) -> Reply:
    name, fields = json.loads(line)
    reply: Reply = msgspec.convert(fields, _REPLIES[name])
    return reply


#: Most cases end in one of a few ways, and nothing changes an outcome.
_OUTCOME, _decoded_outcome = b'["CaseOutcome"', lru_cache(64)(_decoded)


class Stopped(Exception):
    """The run was told to stop."""


class Worker(ChildProcess):
    """A process that answers the supervisor's requests, one at a time."""

    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self._stop = stop
        self._lock = threading.RLock()
        self._parent: Worker | None = None
        #: The children that it has yet to be told to reap.
        self._killed = deque[int]()

    @classmethod
    def spawn(cls, stop: threading.Event, python: str, environment: dict[str, str]) -> Worker:
        """Start a worker in a new interpreter."""
        worker = cls(stop)
        variables = {**_COURTESY, **os.environ, **environment}
        worker._spawn(command(python, "dlconform.workers.main"), variables)
        return worker

    def fork(self, timeout: float) -> Worker:
        """Have this worker fork, and return the child, which has the same imports."""
        child = Worker(self._stop)
        try:
            ends = child._far_channel, child._far_output
            with self._lock:
                killed = [self._killed.popleft() for _ in range(len(self._killed))]
                self.send(Fork(killed), timeout, ends)
                child.pid, child._parent = self._expect(timeout, (Forked,)).pid, self
        except BaseException:
            child.kill()
            raise
        finally:
            child._close_far_ends()
        return child

    def ask(self, request: Request, timeout: float, kinds: tuple[type[Answer], ...]) -> Answer:
        """Send a request and return its reply, of one of these kinds. Any thread may call this."""
        with self._lock:
            self.send(request, timeout)
            return self._expect(timeout, kinds)

    def call(self, request: RunFunction | RunScript, timeout: float, announced: list[str]) -> Any:
        """Return what a request returns. What it says that it is trying is added to `announced`."""
        self.send(request, timeout)
        kinds: tuple[type[Trying | Returned], ...] = Trying, Returned
        while isinstance(reply := self._expect(timeout, kinds), Trying):
            announced.append(reply.method)
        return reply.value

    def send(self, request: Request, timeout: float, descriptors: Sequence[int] = ()) -> None:
        """Write a request, and pass the worker some descriptors with it."""
        if self._closed:
            raise Died("had already ended", "", killed=True)
        data = encode_request(request)
        self._channel.settimeout(timeout)
        with suppress(OSError):  # If it has died or hangs, `receive` finds out how.
            sent = socket.send_fds(self._channel, [data], descriptors) if descriptors else 0
            self._channel.sendall(data[sent:])

    def receive(
        self, timeout: float, expected: int = 1, hangs: Callable[[], bool] | None = None
    ) -> Reply:
        """Return the next reply. Raise `Died` if the process ends or is silent for too long.

        Where many replies are `expected` they are left to gather, since waking for each costs as
        much as a case. If the process falls asleep, `hangs` is asked whether that is enough.
        """
        if b"\n" not in self._received:
            if expected > _CROWD:
                time.sleep(_GATHERING)
            self._await_line(timeout, hangs)
        end = self._received.index(b"\n")
        line = bytes(self._received[:end])
        del self._received[: end + 1]
        try:
            reply = _decoded_outcome(line) if line.startswith(_OUTCOME) else _decoded(line)
        except (KeyError, TypeError, ValueError):
            raise self._garbled() from None
        if isinstance(reply, Started):
            self.pid = reply.pid
            return self.receive(timeout, expected, hangs)
        return reply

    def _expect(self, timeout: float, kinds: tuple[type[Answer], ...]) -> Answer:
        if not isinstance(reply := self.receive(timeout), kinds):
            raise self._garbled()
        return reply

    def _garbled(self) -> Died:
        self.kill()
        return Died("wrote to the suite's own socket", self.log)

    def _await_line(self, timeout: float, hangs: Callable[[], bool] | None) -> None:
        idle_time = IdleTime(self.pid)

        def has_a_line() -> bool:
            if b"\n" in self._received:
                return True
            if hangs and idle_time.exceeds(IDLE_SECONDS) and hangs() and not self._ready(0):
                self.kill()
                raise Died("hangs", self.log, hung=True, idle=IDLE_SECONDS)
            return False

        if not self._read_until(has_a_line, timeout):
            raise Died.of_status(0, self.log)

    def _check(self) -> None:
        super()._check()
        if self._stop.is_set():
            raise Stopped

    def _poll(self) -> int | None:
        if self._parent is None:
            return super()._poll()
        if self._status is None:
            try:
                self._status = self._parent.ask(Poll(self.pid), 60, (Polled,)).status
            except Died:
                self._status = -signal.SIGKILL  # It does not outlive its parent.
        return self._status

    def exit(self, timeout: float) -> None:
        """Have the interpreter finalise. Raises Died unless that goes well."""
        self.send(Exit(), timeout)
        self.wait(timeout)

    def kill(self) -> None:
        """End the process and whatever it started. Another thread's `ask` is answered first."""
        with self._lock:
            if self._parent is not None and self.alive:
                self._kill_group()
                if self._status is None:
                    self._parent._killed.append(self.pid)
            super().kill()
