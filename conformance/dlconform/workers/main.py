"""The program of a worker: it is given the descriptor of its socket.

It answers requests, one line of JSON each way, on a socket of its own. Whatever a framework
prints goes to a pipe that the supervisor only ever treats as text.
"""

from __future__ import annotations

import ctypes
import gc
import json
import os
import resource
import select
import signal
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dlconform.adapter import CUDA_SIM, Adapter
from dlconform.cases.codec import decode
from dlconform.reference import simulated
from dlconform.rules.catalogue import RULES
from dlconform.scenario.messages import tidy
from dlconform.scenario.survey import Survey, survey
from dlconform.scripts.definitions import read_ahead
from dlconform.targets import Target
from dlconform.workers.cell import Cell
from dlconform.workers.runner import LACKS, Tracer, parties_of, run_case

_PR_SET_PDEATHSIG = 1


class Server:
    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        self.adapters: dict[str, Adapter] = {}
        self.descriptors: list[int] = []
        self.dying: list[int] = []

    def serve(self) -> None:
        for request in self._requests():
            getattr(self, request.pop("op"))(**request)

    def _requests(self) -> Iterator[dict[str, Any]]:
        while True:
            line = bytearray()
            while not line.endswith(b"\n"):
                data, descriptors, _, _ = socket.recv_fds(self.channel, 1 << 16, 2)
                if not data:
                    os._exit(0)  # The supervisor is gone. Finalising could hang.
                line += data
                self.descriptors += descriptors
            yield json.loads(line)

    def send(self, message: dict[str, Any]) -> None:
        self.channel.sendall(json.dumps(message).encode() + b"\n")

    def load(self, target: dict[str, Any]) -> None:
        gc.disable()  # An import makes little garbage, and would be searched for it many times.
        try:
            self.adapters[target["name"]] = Target(**target).load()
        except BaseException as error:  # A library may call sys.exit() while it is imported.
            traceback.print_exc()
            return self.send({"error": tidy(f"{type(error).__name__}: {error}")})
        finally:
            gc.freeze()  # Or every collection would walk the whole framework.
            gc.enable()
        return self.send({})

    def survey(self, name: str, device: str) -> None:
        try:
            found = survey(self.adapters[name], device)
            if found.problems and device == CUDA_SIM and (call := simulated.missing()):
                return self.send({"unusable": f"{LACKS} {call}, which it needs for any array"})
            return self.send({"survey": found.to_json()})
        except Exception as error:
            return self.send({"error": tidy(f"{type(error).__name__}: {error}")})

    def fork(self, killed: list[int]) -> None:
        """The child carries on as a server on the socket and the pipe that came with this.

        Earlier children that were `killed` are reaped, or they would fill a container's quota.
        """
        self.dying = [pid for pid in (*self.dying, *killed) if not _reap(pid)]
        (channel, log), self.descriptors = self.descriptors, []
        for adapter in self.adapters.values():
            read_ahead(adapter)  # Once here, and not in each child that confirms a finding.
        gc.freeze()
        if pid := os.fork():
            with suppress(OSError):
                os.setpgid(pid, pid)
            os.close(channel)
            os.close(log)
            return self.send({"pid": pid})
        os.setpgid(0, 0)
        _die_with_parent(channel)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        self.channel.close()
        self.channel, self.dying = _socket(channel), []
        return None

    def poll(self, pid: int) -> None:
        ended, status = os.waitpid(pid, os.WNOHANG)
        self.send({"status": os.waitstatus_to_exitcode(status) if ended else None})

    def run(
        self, cell: dict[str, str], surveys: dict[str, Any], cases: list[Any], trace: bool
    ) -> None:
        rule = RULES[cell["rule"]]
        known = {name: Survey.from_json(data) for name, data in surveys.items()}
        parties = parties_of(Cell(**cell), self.adapters, known)
        gc.freeze()  # Or the collection after each case would walk the whole batch.
        for case in cases:
            tracer = Tracer(self.send) if trace else None
            outcome = run_case(rule, parties, decode(case), tracer)
            self.send({"outcome": outcome})
            if outcome.get("spent"):
                return

    def exit(self) -> None:
        """As any program would, with the interpreter's whole finalisation."""
        gc.unfreeze()
        sys.exit(0)


def _reap(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:  # The framework has seen to it.
        return True


def _socket(descriptor: int) -> socket.socket:
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    channel.setblocking(True)
    return channel


def _die_with_parent(channel: int) -> None:
    """A worker that hangs in a framework would never notice that its socket has closed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    closed = select.poll()
    closed.register(channel, select.POLLHUP)
    if closed.poll(0):
        os._exit(0)  # The supervisor was gone before that took effect.


if __name__ == "__main__":
    _die_with_parent(int(sys.argv[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    Server(_socket(int(sys.argv[1]))).serve()
