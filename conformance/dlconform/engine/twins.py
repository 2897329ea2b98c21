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
from dlconform.engine.plan import one_sided_test, plan, skip_reason
from dlconform.engine.results import TestResult
from dlconform.rules.catalogue import RULES, rules_reporting
from dlconform.rules.definition import Execution, Follows, Rule
from dlconform.rules.meaning import MADE_BY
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
        searches = [self._bases, self._same_assertion, self._misread_strides]
        searches += [self._all_strides, self._usual_route]
        twins = (twin for search in searches for twin in search(test, found))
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

    def _on_any_route(
        self, test: TestSpec, found: UnattributedFinding, rule: Rule
    ) -> Iterator[Twin]:
        """Yield the findings of a rule on every route of the finding's owner."""
        if (owner := found.finding.owner) in self._capabilities and rule.side != "pair":
            for other in plan([rule], rule.protocols, {owner: self._capabilities[owner]}, ()):
                yield from self._under(other, rule.id)

    def _bases(self, test: TestSpec, found: UnattributedFinding) -> Iterator[Twin]:
        """Yield a fault from which the rule says that this one follows, if the run bears it out."""
        for follows in RULES[test.rule].follows:
            if follows.kind == found.fault.kind.partition(":")[0]:
                search = self._on_any_route if follows.when == "same-maker" else self._nearest
                twins = search(test, found, RULES[follows.rule])
                yield from (t for t in twins if self._bears_out(follows, (test, found), t))

    def _bears_out(self, follows: Follows, effect: Twin, cause: Twin) -> bool:
        (test, found), (other, base), kind = effect, cause, follows.basis[1]
        if follows.when == "has-input":
            # A pair's producer decides which inputs are tried.
            has = {} if RULES[test.rule].side == "pair" else found.evidence.case.coordinates()
            needs = (each for each in base.evidence.needs if each[0] in has)
            is_alike = kind in (base.fault.kind, base.fault.kind.partition(":")[0])
            return is_alike and all(value in has[name] for name, value in needs)
        if follows.when == "same-maker":
            ours, theirs = (each.evidence.case.options.get(MADE_BY) for each in (found, base))
            return ours is not None and ours == theirs and base.fault.kind.partition(":")[0] == kind
        if base.fault.kind != kind:
            return False
        if follows.when == "same-exception":
            return found.seen == base.seen
        if follows.when == "same-layout":
            alike = _layout_kinds(base.evidence.layouts) & _layout_kinds(found.evidence.layouts)
            return bool(alike) and (not found.signal or found.signal in _BAD_ACCESS)
        tried = DTYPES.keys() & self._evaluate(other).result.covered
        return len(tried.intersection(base.finding.affects)) > 0.75 * len(tried)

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

    def _usual_route(self, test: TestSpec, found: UnattributedFinding) -> Iterator[Twin]:
        """Yield the same fault of an export by the usual route, where that route knows better.

        It does if an operation brings the fault about, or if what the fault may follow from cannot
        be tried on this route.
        """
        rule = RULES[test.rule]
        if rule.side != "export":
            return
        if found.fault.operation or self._cannot_try_bases(test, found):
            protocol = rule.protocols[0] if found.fault.operation else test.protocol
            usual = one_sided_test(rule, protocol, test.producer, self._capabilities)
            twins = self._under(usual, rule.id) if usual != test else ()
            yield from (t for t in twins if t[1].fault.kind == found.fault.kind)

    def _cannot_try_bases(self, test: TestSpec, found: UnattributedFinding) -> bool:
        bases = (RULES[f.rule] for f in RULES[test.rule].follows if f.kind == found.fault.kind)
        alike = (base for base in bases if base.side == "export")
        tests = (replace(test, rule=each.id) for each in alike if test.protocol in each.protocols)
        return any(skip_reason(each, self._capabilities) for each in tests)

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
