"""Starts workers that have given frameworks loaded, and ends them all."""

from __future__ import annotations

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from weakref import WeakKeyDictionary

from dlconform.targets import Target
from dlconform.workers.process import RETRIES, Died, Stopped, Worker
from dlconform.workers.vitals import bytes_held, memory_limit

#: The least time that importing a framework is given, however short the limit on a case.
IMPORT_SECONDS = 120


class ImportFailed(Exception):
    pass


@dataclass(frozen=True)
class Kit:
    """What a worker has loaded. Frameworks are imported in this order."""

    targets: tuple[Target, ...]
    debug_allocator: bool = False
    forks: bool = True

    def includes(self, other: Kit) -> bool:
        """Whether workers with this kit descend from the template of `other`."""
        prefix = self.targets[: len(other.targets)] == other.targets
        return prefix and self.debug_allocator == other.debug_allocator


class Pool:
    """Imports each kit once, in a template process, and forks workers from there.

    A template never touches an array, so that no framework has started its threads when it
    forks. The template of two frameworks is forked from that of the first.
    """

    def __init__(self, timeout: float, python: str, variables: dict[str, str]) -> None:
        """Workers get `variables` in their environment, besides ours."""
        # What earlier cases left in a framework's caches must not bring a later one to the limit.
        self._growth = memory_limit() // 5
        self._python, self._variables = python, variables
        self.stop = threading.Event()
        self._patience = max(timeout, IMPORT_SECONDS)
        default = "fork" if sys.platform == "linux" else "spawn"
        self._forks = os.environ.get("DLCONFORM_START_METHOD", default).lower() != "spawn"
        self._lock = threading.Lock()
        self._building: dict[Kit, threading.Lock] = defaultdict(threading.Lock)
        self._templates: dict[Kit, Worker] = {}
        self._failures: dict[Kit, ImportFailed] = {}
        self._idle: dict[Kit, list[Worker]] = defaultdict(list)
        self._all: set[Worker] = set()
        self._ceilings: WeakKeyDictionary[Worker, int] = WeakKeyDictionary()

    @contextmanager
    def fresh(self, kit: Kit, *, spawn: bool = False) -> Iterator[Worker]:
        """A worker that has run nothing. With `spawn`, one that is no fork either."""
        worker = self._start(kit, spawn)
        try:
            yield worker
        finally:
            worker.kill()

    @contextmanager
    def used(self, kit: Kit) -> Iterator[Worker]:
        """A worker that may have run other cases. Kill it if it must not run more."""
        with self._lock:
            worker = self._idle[kit].pop() if self._idle[kit] else None
        if worker is None:
            worker = self._start(kit, spawn=False)
            self._ceilings[worker] = bytes_held(worker.pid) + self._growth
        try:
            yield worker
        except BaseException:
            worker.kill()
            raise
        if bytes_held(worker.pid) > self._ceilings[worker]:
            worker.kill()
        if worker.alive:
            with self._lock:
                self._idle[kit].append(worker)

    def preload(self, kit: Kit) -> None:
        """Whatever goes wrong is met again by the first who needs the kit."""
        if self._forks:
            with suppress(ImportFailed, Died):
                self._template(kit)

    def retire(self, unneeded: Callable[[Kit], bool], *, templates: bool) -> None:
        with self._lock:
            workers = [w for kit in list(self._idle) if unneeded(kit) for w in self._idle.pop(kit)]
            if templates:
                workers += [self._templates.pop(k) for k in list(self._templates) if unneeded(k)]
        for worker in workers:
            worker.kill()

    def close(self) -> None:
        self.stop.set()
        for worker in self._all:
            worker.kill()

    def _start(self, kit: Kit, spawn: bool) -> Worker:
        for _ in range(RETRIES):
            try:
                if spawn or not (self._forks and kit.forks):
                    return self._load(self._spawn(kit), kit.targets)
                return self._fork(kit)
            except Died as death:  # Something outside killed it, or its template.
                how = death.how
        names = ", ".join(target.name for target in kit.targets)
        raise ImportFailed(f"importing {names} failed: the process {how}")

    def _spawn(self, kit: Kit) -> Worker:
        if self.stop.is_set():
            raise Stopped
        environment = {"PYTHONMALLOC": "debug"} if kit.debug_allocator else {}
        return self._track(Worker.spawn(self.stop, self._python, self._variables | environment))

    def _fork(self, kit: Kit) -> Worker:
        return self._track(self._template(kit).fork(self._patience))

    def _template(self, kit: Kit) -> Worker:
        with self._lock:
            building = self._building[kit]
        with building:
            if kit in self._failures:
                raise self._failures[kit]
            template = self._templates.get(kit)
            if template is None or not template.alive:
                base = Kit(kit.targets[:-1], kit.debug_allocator)
                worker = self._fork(base) if base.targets else self._spawn(kit)
                try:
                    template = self._load(worker, kit.targets[-1:])
                except ImportFailed as failure:
                    self._failures[kit] = failure
                    raise
                with self._lock:
                    self._templates[kit] = template
            return template

    def _load(self, worker: Worker, targets: tuple[Target, ...]) -> Worker:
        for target in targets:
            try:
                error = worker.ask(self._patience, op="load", target=asdict(target)).get("error")
            except Died as death:
                if death.killed:
                    raise
                last = death.log.strip().rpartition("\n")[2][-300:]
                error = f"the process {death.how}" + (f": {last}" if last else "")
            if error:
                worker.kill()
                raise ImportFailed(f"importing {target.name} failed: {error}")
        return worker

    def _track(self, worker: Worker) -> Worker:
        with self._lock:
            self._all = {other for other in self._all if other.alive} | {worker}
        return worker
