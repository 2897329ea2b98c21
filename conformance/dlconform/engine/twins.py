"""Decides which bug a finding belongs to, once no simpler finding explains it."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from dlconform.arrays.layouts import reach
from dlconform.cases.model import Tensor
from dlconform.dtypes import DTYPES
from dlconform.engine.findings import UnattributedFinding
from dlconform.engine.kinds import CapabilitiesByName
from dlconform.engine.plan import one_sided_test
from dlconform.engine.results import TestResult
from dlconform.rules.catalogue import RULES, rules_reporting
from dlconform.rules.consequences import UNREAD_FORMAT, WRONG_DTYPES, bases_of, misreadings_behind
from dlconform.rules.definition import Execution, Rule
from dlconform.scenario.faults import IGNORES_STRIDES
from dlconform.workers.specs import TestSpec

#: Between them, these are all the ways in which strides can differ from row-major ones.
_STRIDED = ("permuted", "stepped", "negative-strides", "broadcast")
_BAD_ACCESS = (signal.SIGSEGV, signal.SIGBUS)

Twin = tuple[TestSpec, UnattributedFinding]


class TwinSearch:
    """Looks under the other rules of a route for a finding that is the same fault."""

    def __init__(
        self, evaluate: Callable[[TestSpec], TestResult], capabilities: CapabilitiesByName
    ) -> None:
        self._evaluate, self._capabilities = evaluate, capabilities

    def most_basic(self, test: TestSpec, found: UnattributedFinding) -> Twin:
        """Return the finding that stands for the bug of this one, which may be itself."""
        searches = [self._same_assertion, self._misread_strides, self._all_strides]
        searches += [self._unread_format, self._usual_route]
        if RULES[test.rule].is_about_function:
            searches = [self._misread_layout]
        twins = (twin for search in (self._bases, *searches) for twin in search(test, found))
        twin = next(twins, None)
        return self.most_basic(*twin) if twin else (test, found)

    def _under(self, test: TestSpec, rule: str) -> Iterator[Twin]:
        if test.protocol in RULES[rule].protocols:
            other = replace(test, rule=rule)
            yield from ((other, each) for each in self._evaluate(other).steady)

    def _nearest(self, test: TestSpec, found: UnattributedFinding, rule: Rule) -> Iterator[Twin]:
        """Yield the findings of a rule on the test's route, or on its owner's that is nearest."""
        if rule.side == RULES[test.rule].side:
            yield from self._under(test, rule.id)
        elif (owner := found.finding.owner) in self._capabilities:
            protocols = (found.fault.operation, test.protocol, *rule.protocols)
            tests = (
                one_sided_test(rule, each, owner, self._capabilities, test.import_route)
                for each in protocols
                if each in rule.protocols
            )
            if other := next((each for each in tests if self._evaluate(each).result.cases), None):
                yield from self._under(other, rule.id)

    def _bases(self, test: TestSpec, found: UnattributedFinding) -> Iterator[Twin]:
        """Yield a fault from which this one follows, unless that one needs another input."""
        # A pair's producer decides which inputs are tried.
        has = {} if RULES[test.rule].side == "pair" else found.evidence.case.coordinates()
        for rule, kind in bases_of(test.rule, found.fault.kind):
            for other, base in self._nearest(test, found, RULES[rule]):
                needs = (each for each in base.evidence.needs if each[0] in has)
                is_alike = kind in (base.fault.kind, base.fault.kind.partition(":")[0])
                if is_alike and all(value in has[name] for name, value in needs):
                    yield other, base

    def _same_assertion(self, test: TestSpec, found: UnattributedFinding) -> Iterator[Twin]:
        """Yield a death by the same failed assertion, under an earlier rule of the same area."""
        own = RULES[test.rule]
        for rule in RULES.values() if found.evidence.assertion else ():
            if rule.id == own.id:
                return
            is_sibling = (rule.area, rule.side) == (own.area, own.side) and own.side != "pair"
            if is_sibling and rule.execution == Execution():
                twins = self._under(test, rule.id)
                yield from (t for t in twins if t[1].evidence.assertion == found.evidence.assertion)

    def _misread_strides(self, test: TestSpec, found: UnattributedFinding) -> Iterator[Twin]:
        """Explain a bad access by ignored strides, if ignoring them leads out of this tensor."""
        case = found.evidence.case
        if found.signal not in _BAD_ACCESS or not isinstance(case, Tensor):
            return
        if RULES[test.rule].side == "import" and reach(case.shape, case.steps)[1] < case.size:
            twins = self._under(test, rules_reporting("stepped")[0].id)
            yield from (t for t in twins if t[1].evidence.mechanism == IGNORES_STRIDES)

    def _unread_format(self, test: TestSpec, found: UnattributedFinding) -> Iterator[Twin]:
        """Explain a misread byte order or record by a route that misreads most dtypes."""
        if (test.rule, found.fault.kind) in UNREAD_FORMAT:
            for other, base in self._under(test, WRONG_DTYPES[0]):
                tried = DTYPES.keys() & self._evaluate(other).result.covered
                wrong = tried.intersection(base.finding.affects)
                if base.fault.kind == WRONG_DTYPES[1] and len(wrong) > 0.75 * len(tried):
                    yield other, base

    def _usual_route(self, test: TestSpec, found: UnattributedFinding) -> Iterator[Twin]:
        """Yield what the same operation does to an export by the usual route."""
        rule = RULES[test.rule]
        if found.fault.operation and rule.side == "export":
            usual = one_sided_test(rule, rule.protocols[0], test.producer, self._capabilities)
            twins = self._under(usual, rule.id) if usual != test else ()
            yield from (t for t in twins if t[1].fault.kind == found.fault.kind)

    def _misread_layout(self, test: TestSpec, found: UnattributedFinding) -> Iterator[Twin]:
        """Explain a stray access by the misreading of the layout in which it happens."""
        if found.signal and found.signal not in _BAD_ACCESS:
            return
        for rule, kind in misreadings_behind(test.rule, found.fault.kind):
            for other, base in self._under(test, rule):
                alike = _layout_kinds(base.evidence.layouts) & _layout_kinds(found.evidence.layouts)
                if base.fault.kind == kind and alike:
                    yield other, base

    def _all_strides(self, test: TestSpec, found: UnattributedFinding) -> Iterator[Twin]:
        """Yield the first of the rules on strides, if every one of them fails in this way."""
        first, *others = (rules_reporting(feature)[0].id for feature in _STRIDED)
        if test.rule not in others or found.evidence.mechanism:
            return
        twins = []
        for rule in (first, *others):
            alike = (t for t in self._under(test, rule) if _end(t[1]) == _end(found))
            if (twin := next(alike, None)) is None:
                return
            twins.append(twin)
        yield twins[0]


def _layout_kinds(layouts: Iterable[str]) -> set[str]:
    return {"strided" if each in _STRIDED else each for each in layouts}


def _end(found: UnattributedFinding) -> tuple[str, int, str]:
    return found.fault.kind, found.signal, found.evidence.assertion
