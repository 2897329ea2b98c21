"""Finds what tells a fault from others of its kind, by comparing the cases that fail and pass.

Only fixed cases count, so that the answer is the same under every seed and profile.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dlconform.arrays.layouts import packed
from dlconform.cases.model import Case, Native, Tensor, Variation
from dlconform.cases.variations import main_feature
from dlconform.engine.runner import CaseResult
from dlconform.protocols.registry import PROTOCOLS
from dlconform.scenario.exits import Status

#: Where a plain array lies in each dimension.
_PLAIN = Native().coordinates() | {"strides": ["row-major"]}
#: A line in which a library says why it aborts. An allocator's complaint fits too many causes.
_ASSERTION = re.compile(r"(?im)^.*(check failed|assertion|what\(\):|panicked at|fatal error).*$")


@dataclass(frozen=True)
class Evidence:
    """What was seen of one kind of fault in one test."""

    #: The simplest case that shows it.
    case: Case
    #: Its kind, without the operation if every operation shows it alike.
    kind: str
    #: Each dimension in which another value passes, with the value that fails.
    needs: tuple[tuple[str, str], ...]
    #: How the values come out wrong, if a model of the mistake gives exactly those values.
    mechanism: str
    #: The failed assertion with which the process died, without its numbers.
    assertion: str
    #: The features of layout that the simplest case has. A fault that needs none has none.
    layouts: frozenset[str]


def evidence_of(proof: CaseResult, results: Sequence[CaseResult]) -> Evidence:
    """Weigh the results of a test for the fault that `proof` shows."""
    assert proof.fault is not None
    fixed = [each for each in results if each.case.is_listed]
    failing = [each for each in fixed if each.kind == proof.kind] or [proof]
    simplest = min(failing, key=lambda each: len(_oddities(each.case)))
    mechanism = simplest.fault.mechanism if simplest.fault else ""
    kind, _, operation = proof.fault.kind.partition(":")
    alike = [each for each in fixed if each.kind and each.kind.partition(":")[0] == kind]
    if operation in PROTOCOLS or (
        operation and not mechanism and _every_operation_fails(operation, simplest, alike, fixed)
    ):
        failing = alike
    else:
        kind = proof.fault.kind
    passing = [each.case for each in fixed if each.status is Status.OK]
    needs = _needs(simplest.case, [each.case for each in failing], passing)
    # The kind of such a fault says already which of the rule's options it needs.
    kept = tuple(each for each in needs if not (operation and each[0] in simplest.case.options))
    said = _ASSERTION.search(proof.death.log if proof.death else "")
    assertion = re.sub(r"0x\w+|-?\d+", "N", said[0].strip()) if said else ""
    return Evidence(simplest.case, kind, kept, mechanism, assertion, _layouts(simplest.case))


def _layouts(case: Case) -> frozenset[str]:
    return frozenset(map(main_feature, case.traits)) if isinstance(case, Variation) else case.traits


def _coordinates(case: Case) -> dict[str, list[str]]:
    """Add the strides of an empty tensor, which no feature of a layout describes."""
    if not isinstance(case, Tensor) or case.size:
        return case.coordinates()
    is_plain = case.steps == packed(case.shape)
    return case.coordinates() | {"strides": ["row-major" if is_plain else "other"]}


def _oddities(case: Case) -> list[tuple[str, str]]:
    return [
        (name, value)
        for name, values in _coordinates(case).items()
        for value in sorted(values)
        if name != "rank" and value not in _PLAIN.get(name, ())
    ]


def _needs(
    simplest: Case, failing: Sequence[Case], passing: Sequence[Case]
) -> Iterator[tuple[str, str]]:
    fails, passes = _values(failing), _values(passing)
    for name, value in _oddities(simplest):
        can_be_without = any(value not in _coordinates(each).get(name, ()) for each in passing)
        if can_be_without and passes[name] - fails[name]:
            yield name, value


def _values(cases: Sequence[Case]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for case in cases:
        for name, values in _coordinates(case).items():
            found[name].update(values)
    return found


def _every_operation_fails(
    operation: str, simplest: CaseResult, alike: Sequence[CaseResult], fixed: Sequence[CaseResult]
) -> bool:
    """Say whether the operation only brings out a fault of the exchange, as all the others do."""
    for name, value in simplest.case.options.items():
        if str(value) == operation:
            tried, failing = ({str(r.case.options.get(name)) for r in rs} for rs in (fixed, alike))
            return len(tried) > 1 and tried == failing
    return False
