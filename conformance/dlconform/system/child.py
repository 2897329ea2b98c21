"""Watches a process in which a library runs, and says how it has died or hung."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from dlconform.system import keeper
from dlconform.system.death import LOG_BYTES, Died
from dlconform.system.vitals import TimeLimit, bytes_held, memory_limit

_TICK = 0.1


class ChildProcess:
    """A process in a group of its own, with a socket for messages and a pipe for its output."""

    def __init__(self, inherited: int = 0) -> None:
        """Open both ends. The memory limit does not count the bytes that it has `inherited`."""
        ends = *(each.detach() for each in socket.socketpair()), *os.pipe()
        channel, self._far_channel, self._output, self._far_output = map(_moved_up, ends)
        self._channel = socket.socket(fileno=channel)
        os.set_blocking(self._far_channel, True)  # The caller may have set a default timeout.
        os.set_blocking(self._output, False)
        self._poller = select.poll()
        for source in (self._channel, self._output):
            self._poller.register(source, select.POLLIN)
        self._received, self._log = bytearray(), b""
        #: The process that does the work, and our own child, which is that one or its keeper.
        self.pid = self._child = 0
        self._status: int | None = None
        self._closed = False
        self._inherited, self._next_check = inherited, 0.0

    def _spawn(
        self, command: list[str], environment: Mapping[str, str], stdin: int = subprocess.DEVNULL
    ) -> None:
        """Start a program, with the descriptor of its socket as the last argument."""
        try:
            process = subprocess.Popen(
                [*command, str(self._far_channel)],
                stdin=stdin,
                stdout=self._far_output,
                stderr=self._far_output,
                pass_fds=[self._far_channel],
                env=environment,
                start_new_session=True,
            )
        finally:
            self._close_far_ends()
        self.pid = self._child = process.pid
        process.returncode = 0  # It is reaped here by its id, as a fork is, and not by Popen.

    @property
    def alive(self) -> bool:
        """Whether it has not yet been killed, or seen to die."""
        return not self._closed

    @property
    def log(self) -> str:
        """The end of what it has printed."""
        return self._log.decode(errors="replace")

    def wait(self, timeout: float) -> None:
        """Let the process end. Raises Died unless it exits with 0 within `timeout` seconds."""
        time_limit, pause = TimeLimit(self.pid, timeout), 0.001
        while (status := self._poll()) is None and time_limit.left() > 0:
            self._check()
            if not self._drain():
                time.sleep(pause := min(2 * pause, 0.02))
        for _ in range(4):
            self._drain()
        self.kill()
        if status is None:
            raise Died("hangs", self.log, hung=True)
        if status:
            raise Died.of_status(status, self.log)

    def kill(self) -> None:
        """End the process and whatever it started."""
        if self._closed:
            return
        if self._child and self._status is None:
            self._status = -signal.SIGKILL  # Another thread may ask, and find no child to reap.
            with suppress(ProcessLookupError, ChildProcessError):
                if self.pid == self._child:
                    self._kill_group()
                    os.kill(self.pid, signal.SIGKILL)  # It may not have a group yet.
                else:
                    keeper.dismiss(self._child)
                os.waitpid(self._child, 0)
        self._closed = True
        self._channel.close()
        os.close(self._output)

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def _poll(self) -> int | None:
        """Return the exit status, which is negative for a signal, or None if it still runs."""
        if self._status is None:
            try:
                ended, status = os.waitpid(self._child, os.WNOHANG)
            except ChildProcessError:  # The caller ignores SIGCHLD, so the status is lost.
                ended, status = self._child, 0
            self._status = os.waitstatus_to_exitcode(status) if ended else None
        return self._status

    def _read_until(self, enough: Callable[[], bool], timeout: float) -> bool:
        """Receive until there is `enough`. Say no if it exits with 0 first, or else raise Died."""
        time_limit = TimeLimit(self.pid, timeout)
        while True:
            self._check()
            is_open = self._pump()
            if enough():
                return True
            if not is_open or time_limit.left() < 0:
                self.wait(time_limit.left())
                return False

    def _check(self) -> None:
        """Raise if the wait for the process must end early, as it must at the memory limit."""
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _TICK / 2
        if bytes_held(self.pid) > self._inherited + (limit := memory_limit()):
            self.kill()
            raise Died.of_memory(limit, self.log)

    def _pump(self) -> bool:
        """Take in what has arrived, and say whether more may come."""
        ready = self._ready(_TICK)
        printed = self._output in ready and self._drain()
        if self._channel.fileno() in ready:
            with suppress(OSError):
                if data := self._channel.recv(1 << 16):
                    self._received += data
                    return True
            return False
        if ready and not printed:
            self._poller.unregister(self._output)  # It is closed, and would always poll as ready.
        # A process that it started may hold the socket open after its death.
        return printed or self._poll() is None or self._channel.fileno() in self._ready(0)

    def _ready(self, seconds: float) -> list[int]:
        return [descriptor for descriptor, _ in self._poller.poll(1000 * seconds)]

    def _drain(self) -> bool:
        with suppress(BlockingIOError):
            data = os.read(self._output, 1 << 16)
            self._log = (self._log + data)[-LOG_BYTES:]
            return bool(data)
        return False

    def _close_far_ends(self) -> None:
        os.close(self._far_channel)
        os.close(self._far_output)


def _moved_up(descriptor: int) -> int:
    """Move a descriptor above the standard three, which the caller may have closed."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    os.close(descriptor)
    return moved
