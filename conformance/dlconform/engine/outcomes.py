"""Records what became of each kind of array in a pair, and what that depends on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dlconform.arrays.layouts import ALIGNMENT
from dlconform.cases.limits import Limits
from dlconform.cases.model import Case, Native
from dlconform.engine.kinds import CapabilitiesByName, limits_for
from dlconform.engine.runner import CaseResult
from dlconform.rules.catalogue import RULES
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.exits import Status
from dlconform.scenario.faults import Manner
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Outcome

_OUTCOMES = {
    Status.REFUSED: "refused",
    Status.FAULT: "wrong",
    Status.CRASH: "crashed",
    Status.TIMEOUT: "crashed",
}


class _Circumstances(NamedTuple):
    """What an outcome can depend on, besides the kind of array."""

    large: bool
    alignment: int


def outcomes_of(
    test: TestSpec, results: Sequence[CaseResult], capabilities: CapabilitiesByName
) -> dict[str, list[Outcome]]:
    """Group the results by the rule's kinds of array, and then by outcome and condition."""
    if (kind_of := RULES[test.rule].role.records) is None:
        return {}
    results = _telling(results, kind_of)
    by_kind: dict[str, list[CaseResult]] = defaultdict(list)
    for result in filter(_word, results):
        by_kind[kind_of(result.case)].append(result)
    target, by_alignment = capabilities[test.consumer], _alignment_matters(results)
    if by_alignment:
        by_kind = {kind: _without_luck(same) for kind, same in by_kind.items()}
    limits = limits_for(test, capabilities)
    return {kind: _outcomes(same, target, limits, by_alignment) for kind, same in by_kind.items()}


def _telling(results: Sequence[CaseResult], heading: Callable[[Case], str]) -> list[CaseResult]:
    """Leave out combinations and further sources, unless one shows a fault that no other does.

    They may be refused or copied for a reason that no heading of the report names. A source's
    listed case needs only a fault of alignment that no other under its heading shows.
    """
    plain = [each for each in results if not (each.case.combined or _source(each))]
    seen = {None, *(each.kind for each in plain)}
    under = {(heading(each.case), each.kind) for each in plain}

    # A source may hide any layout, so what an aligned view shows too is laid to that.
    aligned = (e for e in plain if isinstance(e.case, Native) and e.case.alignment == ALIGNMENT)
    of_a_layout = {None, *(each.kind for each in aligned)}

    def adds_to_its_heading(result: CaseResult) -> bool:
        is_new = (heading(result.case), result.kind) not in under
        return result.case.is_listed and is_new and result.kind not in of_a_layout

    return plain + [each for each in results if each.kind not in seen or adds_to_its_heading(each)]


def _source(result: CaseResult) -> str:
    return result.case.source if isinstance(result.case, Native) else ""


def _alignment_matters(results: Sequence[CaseResult]) -> bool:
    """Say whether any array fares otherwise when nothing but its address is changed."""
    words: dict[str, set[str]] = defaultdict(set)
    for result in (each for each in results if _word(each) and not each.by_chance):
        assert isinstance(result.case, Native)
        words[str(replace(result.case, misalignment=0))].add(_word(result))
    return any(len(each) > 1 for each in words.values())


def _without_luck(results: list[CaseResult]) -> list[CaseResult]:
    """Leave out what was shared or copied at an alignment that was not the case's.

    If nothing else was shared or copied, such an array only shows that it is accepted.
    """
    taken = [each for each in results if _word(each) in ("shared", "copied")]
    if all(each.by_chance for each in taken):
        return [replace(each, outcome="accepted") if each.by_chance else each for each in results]
    return [each for each in results if each.fault or not each.by_chance]


def _word(result: CaseResult) -> str:
    if result.fault and result.fault.manner is Manner.LOUD:
        return _OUTCOMES[Status.REFUSED]
    if result.fault and result.fault.keeps_values:
        return "accepted"
    return _OUTCOMES.get(result.status) or result.outcome


def _message(result: CaseResult) -> str:
    return result.actual or (result.detail if result.status in _OUTCOMES else "")


def _outcomes(
    results: Sequence[CaseResult], consumer: Capabilities, limits: Limits, by_alignment: bool
) -> list[Outcome]:
    alike: dict[_Circumstances, list[CaseResult]] = defaultdict(list)
    groups: dict[tuple[str, str], list[CaseResult]] = defaultdict(list)
    for result in results:
        case = result.case
        assert isinstance(case, Native)
        alignment = case.alignment if by_alignment else ALIGNMENT
        if case.source:  # Such an array lies wherever its source puts it.
            groups[_word(result), f"made by {case.source}"].append(result)
        elif limits.has_rank(case.final_shape):
            alike[_Circumstances("large" in case.traits, alignment)].append(result)
        else:
            ranks = " or ".join(map(str, limits.ranks))
            groups[_word(result), f"not of rank {ranks}"].append(result)
    # The plainest array speaks for the rest, so that nothing else explains a difference.
    plainest = {key: min(same, key=partial(_unusualness, limits)) for key, same in alike.items()}
    conditions = _conditions({k: _word(r) for k, r in plainest.items() if not r.case.generated})
    for key, same in alike.items():
        for word in dict.fromkeys(map(_word, same)):
            these = [result for result in same if _word(result) == word]
            others = [result for result in same if _word(result) != word]
            apart = "" if word == _word(plainest[key]) else _what_sets_apart(these, others)
            parts = conditions.get(key, ""), apart, *consumer.settings_for(word)
            groups[word, ", ".join(filter(None, parts))] += these
    return [
        Outcome(word, len(same), _message(same[0]), condition)
        for (word, condition), same in groups.items()
    ]


def _unusualness(limits: Limits, result: CaseResult) -> tuple[bool, ...]:
    case = result.case
    assert isinstance(case, Native)
    return case.generated, case.dtype != limits.dtype, bool(case.views), len(case.shape) != 2


def _what_sets_apart(these: Sequence[CaseResult], others: Sequence[CaseResult]) -> str:
    """Name the dtypes of these results, if none of the others has one of them."""
    dtypes = {result.case.dtype for result in these}
    if dtypes.isdisjoint(result.case.dtype for result in others):
        return " or ".join(sorted(dtypes))
    return ""


def _conditions(usual: Mapping[_Circumstances, str]) -> dict[_Circumstances, str]:
    """Word each set of circumstances, as far as they make a difference."""
    by_alignment = {(key.alignment, word) for key, word in usual.items()}
    size_matters = len(by_alignment) > len({key.alignment for key in usual})
    conditions = {}
    for key in usual:
        peers = {
            k.alignment: w for k, w in usual.items() if k.large == key.large or not size_matters
        }
        size = ("a large array" if key.large else "a small array") if size_matters else ""
        conditions[key] = ", ".join(filter(None, (size, _alignment_words(key.alignment, peers))))
    return conditions


def _alignment_words(alignment: int, outcomes: Mapping[int, str]) -> str:
    alike = sorted(each for each in outcomes if outcomes[each] == outcomes[alignment])
    if not (others := sorted(outcomes.keys() - alike)):
        return ""
    if alike[0] > others[-1]:
        return f"aligned to {alike[0]} bytes"
    if alike[-1] < others[0]:
        return f"not aligned to {others[0]} bytes"
    return f"aligned to exactly {' or '.join(map(str, alike))} bytes"
