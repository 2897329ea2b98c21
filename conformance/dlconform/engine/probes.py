"""Finds what a framework gets wrong on its own, so that one fault is not reported by every rule.

A probe is part of the test that asks for it. It never depends on which other rules were selected.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from dlconform.cases.families import LAYOUTS
from dlconform.cases.model import Case, Tensor
from dlconform.dtypes import ARITHMETIC
from dlconform.engine.corpus import distinct, fixed_cases
from dlconform.engine.plan import one_sided_test
from dlconform.engine.runner import CaseRunner
from dlconform.rules.catalogue import BASELINES, RULES
from dlconform.scenario.exits import Status
from dlconform.scenario.reference import REFERENCE
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Omission, OmissionKind

Answer = TypeVar("Answer")

#: The rule whose body is the plain check that an import reads right.
[_PROBE] = (rule for rule in RULES.values() if rule.is_probe)


class Probes:
    """Runs each probe once, however many tests ask for it."""

    def __init__(self, runner: CaseRunner) -> None:
        self._runner = runner
        self._lock = threading.Lock()
        self._searching: dict[tuple[object, TestSpec], threading.Lock] = defaultdict(threading.Lock)
        self._found: dict[tuple[object, TestSpec], Any] = {}

    def to_leave_out(self, test: TestSpec) -> set[str]:
        """Return the dtypes and layout features whose failure is for another rule to report."""
        if not test.import_route:
            return set()
        probe = replace(test, rule=_PROBE.id, producer=REFERENCE, export_route="", via="")
        searches = {"dtypes": self._dtypes, "layouts": self._layouts}
        return set().union(*(self._once(searches[what], probe) for what in RULES[test.rule].probes))

    def hanging(self, test: TestSpec) -> Omission | None:
        """Say that the test is left out, if one of its routes hangs on the plainest array.

        Every rule would otherwise wait out its own timeouts, only to report the same fault.
        """
        if RULES[test.rule].baseline is not None:
            return None
        ends = [("export", test.producer, test.export_route), ("import", test.via, "")]
        ends += [("export", test.via, ""), ("import", test.consumer, test.import_route)]
        for side, name, route in (end for end in ends if end[1] in test.frameworks):
            capabilities = self._runner.capabilities
            probe = one_sided_test(BASELINES[side], test.protocol, name, capabilities, route)
            if probe.route and self._once(self._hangs, probe):
                return Omission(OmissionKind.ROUTE_HANGS, rule=probe.rule, detail=name)
        return None

    def _hangs(self, probe: TestSpec) -> bool:
        case = RULES[probe.rule].baseline
        assert case is not None
        hangs = self._runner.run_batch(probe, [case])[0].status is Status.TIMEOUT
        return hangs and self._runner.run_alone(probe, case, spawn=True).status is Status.TIMEOUT

    def _once(self, search: Callable[[TestSpec], Answer], probe: TestSpec) -> Answer:
        with self._lock:
            searching = self._searching[search, probe]
        with searching:
            if (search, probe) not in self._found:
                self._found[search, probe] = search(probe)
            answer: Answer = self._found[search, probe]
            return answer

    def _dtypes(self, probe: TestSpec) -> set[str]:
        plain, *others = (Tensor(dtype, (2,)) for dtype in ARITHMETIC)
        if self._fails(probe, [plain]):
            return set()  # Then the dtype is not the reason.
        return {case.dtype for case in others if self._fails(probe, [case])}

    def _layouts(self, probe: TestSpec) -> set[str]:
        dtypes = self._once(self._dtypes, probe)
        failing: set[str] = set()
        for family in LAYOUTS:
            cases = distinct(fixed_cases(family), probe, self._runner.capabilities)
            cases = [case for case in cases if len(case.traits) == 1 and case.dtype not in dtypes]
            if self._fails(probe, cases):
                failing |= cases[0].traits
        return failing

    def _fails(self, probe: TestSpec, cases: list[Case]) -> bool:
        first = next((each for each in self._runner.run_batch(probe, cases) if each.fault), None)
        return first is not None and self._runner.run_alone(probe, first.case).fault is not None
