"""Records what became of each kind of array in a pair, and what that depends on."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dlconform.cases.model import Native
from dlconform.engine.plan import CapabilitiesByName
from dlconform.engine.runner import CaseResult
from dlconform.rules.catalogue import RULES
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
    if (kind_of := RULES[test.rule].records) is None:
        return {}
    by_kind: dict[str, list[CaseResult]] = defaultdict(list)
    for result in filter(_word, results):
        by_kind[kind_of(result.case)].append(result)
    return {kind: _outcomes(test, same, capabilities) for kind, same in by_kind.items()}


def _word(result: CaseResult) -> str:
    if result.fault and result.fault.manner is Manner.LOUD:
        return _OUTCOMES[Status.REFUSED]
    return _OUTCOMES.get(result.status) or result.outcome


def _message(result: CaseResult) -> str:
    return result.actual or (result.detail if result.status in _OUTCOMES else "")


def _outcomes(
    test: TestSpec, results: Sequence[CaseResult], capabilities: CapabilitiesByName
) -> list[Outcome]:
    usual = _usual_words(results)
    conditions = _conditions(usual)
    groups: dict[tuple[str, str], list[CaseResult]] = defaultdict(list)
    for result in results:
        settings = capabilities[test.consumer].settings_for(word := _word(result))
        condition = conditions.get(key := _circumstances(result), "")
        # A dtype that fares otherwise has a row of its own. Here it would belie the condition.
        by_dtype = result.case.dtype != results[0].case.dtype and result.fault is None
        if not (condition and by_dtype and word != usual[key]):
            groups[word, ", ".join(filter(None, (condition, *settings)))].append(result)
    return [
        Outcome(word, len(same), _message(same[0]), condition)
        for (word, condition), same in groups.items()
    ]


def _circumstances(result: CaseResult) -> _Circumstances:
    assert isinstance(result.case, Native)
    return _Circumstances("large" in result.case.traits, result.case.alignment)


def _usual_words(results: Sequence[CaseResult]) -> dict[_Circumstances, str]:
    """Return the usual outcome under each set of circumstances.

    Only the fixed cases of one dtype are compared, so that nothing else explains a difference.
    """
    counts: dict[_Circumstances, Counter[str]] = defaultdict(Counter)
    for result in results:
        if result.case.dtype == results[0].case.dtype and not result.case.generated:
            counts[_circumstances(result)][_word(result)] += 1
    return {key: words.most_common(1)[0][0] for key, words in counts.items()}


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
