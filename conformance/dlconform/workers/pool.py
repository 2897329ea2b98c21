"""Starts workers that have given frameworks loaded, and ends them all."""

from __future__ import annotations

import math
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from dlconform.adapter import SCRATCH
from dlconform.system.death import RETRIES, Died
from dlconform.system.facilities import SAFE_FORKS
from dlconform.system.vitals import bytes_held, memory_limit
from dlconform.workers.lazy_imports import import_ahead, imported_modules
from dlconform.workers.messages import Failed, Loaded, LoadTarget, Returned, RunFunction
from dlconform.workers.process import Stopped, Worker
from dlconform.workers.target import Target, WorkerSpec
from dlconform_reports.errors import BadInput

#: The least time that importing a framework is given, however short the limit on a case.
IMPORT_SECONDS = 120
#: Fewer modules than this are imported too quickly to be worth a template of their own.
_MANY_MODULES = 100


class ImportFailed(Exception):
    """A worker could not import a target. The message says why."""


class Pool:
    """Imports each set of frameworks once, in a template process, and forks workers from there.

    A template never touches an array, so that no framework has started its threads when it
    forks. The template of two frameworks is forked from that of the first.
    """

    def __init__(
        self, timeout: float, python: str, variables: dict[str, str], most: float = math.inf
    ) -> None:
        """Set the pool up. Workers get `variables` in their environment, besides ours.

        Idle workers are ended so that no more than `most` live at once. Templates do not count.
        """
        # What earlier cases left in a framework's caches must not bring a later one to the limit.
        self._growth = memory_limit() // 5
        self._scratch = tempfile.TemporaryDirectory(prefix="dlconform-", ignore_cleanup_errors=True)
        self._python, self._variables = python, {SCRATCH: self._scratch.name, **variables}
        self.stop = threading.Event()
        self._import_timeout = max(timeout, IMPORT_SECONDS)
        default = "fork" if SAFE_FORKS.is_available() else "spawn"
        self._forks = os.environ.get("DLCONFORM_START_METHOD", default).lower() != "spawn"
        self._lock = threading.Lock()
        self._building: dict[WorkerSpec, threading.Lock] = defaultdict(threading.Lock)
        self._templates: dict[WorkerSpec, Worker] = {}
        self._imports_ahead: dict[Target, RunFunction] = {}
        self._failures: dict[WorkerSpec, ImportFailed] = {}
        self._idle: dict[WorkerSpec, list[Worker]] = defaultdict(list)
        self._most, self._busy = most, list[WorkerSpec]()
        self._all: set[Worker] = set()
        self._ceilings: WeakKeyDictionary[Worker, int] = WeakKeyDictionary()

    @contextmanager
    def fresh(self, spec: WorkerSpec, *, spawn: bool = False) -> Iterator[Worker]:
        """Provide a worker that has run nothing. With `spawn`, one that is no fork either."""
        with self._place(spec, reuse=False):
            worker = self._start(spec, spawn)
            try:
                yield worker
            finally:
                worker.kill()

    @contextmanager
    def used(self, spec: WorkerSpec) -> Iterator[Worker]:
        """Provide a worker that may have run other cases. Kill it if it must not run more."""
        with self._place(spec, reuse=True) as idle:
            worker = idle or self._start(spec, spawn=False)
            if idle is None and all(target.device.is_host for target in spec.targets):
                self._ceilings[worker] = bytes_held(worker.pid) + self._growth
            try:
                yield worker
            except BaseException:
                worker.kill()
                raise
            held = bytes_held(worker.pid)
            # Starting CUDA takes much memory, once. So there, growth counts from the first batch.
            if held > self._ceilings.setdefault(worker, held + self._growth):
                worker.kill()
            if worker.alive:
                with self._lock:  # Put last, since those that have idled longest are ended first.
                    self._idle[spec] = [*self._idle.pop(spec, []), worker]

    @contextmanager
    def _place(self, spec: WorkerSpec, *, reuse: bool) -> Iterator[Worker | None]:
        """Hold a place for one busy worker, and with `reuse` give an idle one if there is any."""
        with self._lock:
            worker = self._idle[spec].pop() if reuse and self._idle[spec] else None
            self._busy.append(spec)
            for idle in self._idle.values():
                while idle and len(self._busy) + sum(map(len, self._idle.values())) > self._most:
                    idle.pop(0).kill()
        try:
            yield worker
        finally:
            with self._lock:
                self._busy.remove(spec)

    def preload(self, spec: WorkerSpec) -> None:
        """Start a template ahead of time.

        Whatever goes wrong is met again by the first that needs the template.
        """
        if self._forks:
            with suppress(ImportFailed, Died):
                self._template(spec)

    def import_ahead(self, target: Target, used: Worker) -> bool:
        """Have a target's templates import what this worker of theirs has imported meanwhile.

        A fork tries it first, and then serves as the template. Say whether it has come to that.
        """
        spec, timeout = WorkerSpec((target,)), self._import_timeout
        if not self._forks or not target.device.is_host:  # An import may start the driver.
            return False
        with suppress(Died):
            before, after = (
                each.ask(RunFunction(imported_modules), timeout, (Returned,)).value
                for each in (self._template(spec), used)
            )
            known = set(before)
            if len(modules := [name for name in after if name not in known]) < _MANY_MODULES:
                return False
            request, fork = RunFunction(partial(import_ahead, modules)), self._fork(spec)
            if fork.ask(request, timeout, (Returned,)).value:
                with self._lock:
                    self._templates[spec], self._imports_ahead[target] = fork, request
                return True
            fork.kill()
        return False

    def retire(self, unneeded: Callable[[WorkerSpec], bool], *, templates: bool) -> None:
        """End the idle workers that are no longer needed, and with `templates` those too.

        A template stays while a worker that descends from it is busy, since that would die with it.
        """
        with self._lock:
            workers = [
                w for spec in list(self._idle) if unneeded(spec) for w in self._idle.pop(spec)
            ]
            if templates:
                workers += [
                    self._templates.pop(each)
                    for each in list(self._templates)
                    if unneeded(each) and not any(busy.descends_from(each) for busy in self._busy)
                ]
        for worker in workers:
            worker.kill()

    def close(self) -> None:
        """Kill every worker, and remove their scratch folder."""
        self.stop.set()
        for worker in self._all:
            worker.kill()
        self._scratch.cleanup()

    def _start(self, spec: WorkerSpec, spawn: bool) -> Worker:
        for _ in range(RETRIES):
            try:
                if spawn or not (self._forks and spec.forks):
                    return self._load(self._spawn(spec), spec.targets)
                return self._fork(spec)
            except Died as death:  # Something outside killed it, or its template.
                how = death.how
        names = ", ".join(target.name for target in spec.targets)
        raise ImportFailed(f"importing {names} failed: the process {how}")

    def _spawn(self, spec: WorkerSpec) -> Worker:
        if self.stop.is_set():
            raise Stopped
        return self._track(Worker.spawn(self.stop, self._python, self._variables | spec.variables))

    def _fork(self, spec: WorkerSpec) -> Worker:
        return self._track(self._template(spec).fork(self._import_timeout))

    def _template(self, spec: WorkerSpec) -> Worker:
        with self._lock:
            building = self._building[spec]
        with building:
            if spec in self._failures:
                raise self._failures[spec]
            template = self._templates.get(spec)
            if template is None or not template.alive:
                parents = tuple(filter(None, [spec.targets[0].parent]))
                base = replace(spec, targets=spec.targets[:-1] or parents, forks=True)
                worker = self._fork(base) if base.targets else self._spawn(spec)
                try:
                    template = self._load(worker, spec.targets[-1:])
                    request = self._imports_ahead.get(spec.targets[-1])
                    if request is not None and not spec.debug_allocator:
                        template.ask(request, self._import_timeout, (Returned,))
                except ImportFailed as failure:
                    self._failures[spec] = failure
                    raise
                with self._lock:
                    self._templates[spec] = template
            return template

    def _load(self, worker: Worker, targets: tuple[Target, ...]) -> Worker:
        for target in targets:
            try:
                reply = worker.ask(LoadTarget(target), self._import_timeout, (Loaded, Failed))
                error = reply.error if isinstance(reply, Failed) else ""
                if isinstance(reply, Failed) and reply.misnamed:
                    worker.kill()
                    raise BadInput(error)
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
