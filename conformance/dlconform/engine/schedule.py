"""Hands tests to the supervisor's threads."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping

from dlconform.engine.corpus import ORDER
from dlconform.rules.catalogue import RULES
from dlconform.workers.specs import TestSpec
from dlconform.workers.target import WorkerSpec


class Schedule:
    """Keeps each thread on tests that need the same kind of worker, for as long as there are any.

    That worker then starts the framework's back end and compiles each kernel once, and no thread
    waits for an import that another has begun.
    """

    def __init__(self, specs: Mapping[TestSpec, WorkerSpec]) -> None:
        self._specs, self._lock = specs, threading.Lock()
        self._unfinished = Counter(specs.values())
        self._queues: dict[WorkerSpec, deque[list[TestSpec]]] = {
            spec: deque() for spec in sorted(self._unfinished, key=_order)
        }
        exiting: dict[tuple[WorkerSpec, str], list[TestSpec]] = defaultdict(list)
        for test, spec in sorted(specs.items(), key=lambda each: _family_rank(each[0])):
            if RULES[test.rule].execution.exits:
                exiting[spec, test.rule].append(test)
            else:
                self._queues[spec].append([test])
        # A rule that ends its worker goes last, so that the others keep a warm one.
        for (spec, _), tests in exiting.items():
            self._queues[spec].append(tests)
        self._unclaimed = deque(self._queues.values())

    def turns(self) -> Iterator[list[TestSpec]]:
        """Yield one thread's share. Once every queue is claimed, it helps with the longest.

        A turn is one test, or all the tests of a rule about exit that can share a worker.
        """
        queue: deque[list[TestSpec]] = deque()
        while True:
            with self._lock:
                if not queue and self._unclaimed:
                    queue = self._unclaimed.popleft()
                queue = queue or max(self._queues.values(), key=len, default=queue)
                if not queue:
                    return
                tests = queue.popleft()
            yield tests

    def finish(self, test: TestSpec) -> bool:
        """Mark a test as done, and say whether it was the last to need its kind of worker."""
        with self._lock:
            self._unfinished[self._specs[test]] -= 1
            return not self._unfinished[self._specs[test]]

    @property
    def needed(self) -> list[WorkerSpec]:
        """The kinds of worker that unfinished tests need."""
        with self._lock:
            return list(+self._unfinished)


def _family_rank(test: TestSpec) -> int:
    """Order tests so that those with the same cases run while their kernels are still compiled."""
    return ORDER.index(RULES[test.rule].cases)


def _order(spec: WorkerSpec) -> tuple[object, ...]:
    """Order workers so that those from one template are together, and few are loaded at once."""
    return len(spec.targets) > 1, [target.name for target in spec.targets], not spec.debug_allocator
