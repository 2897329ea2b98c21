"""Compares what a test accepted, and what became of each kind of array, with an earlier run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dlconform_reports.migration import is_old
from dlconform_reports.model import OmissionKind, Result, Run, Verdict
from dlconform_reports.outcomes import HARMFUL, rank
from dlconform_reports.states import comes_and_goes


class KindOutcome(NamedTuple):
    """Says that some cases of one kind of array ended in one way."""

    kind: str
    condition: str
    outcome: str


@dataclass(frozen=True)
class Coverage:
    """Holds the dtypes and layout features that one test accepted, and its outcomes."""

    accepted: frozenset[str] = frozenset()
    outcomes: frozenset[KindOutcome] = frozenset()
    #: Two tests with the same text here ran the same generated cases.
    cases: str = field(default="", compare=False)
    #: The kinds of array whose outcomes are left out, since a passing failure may have set them.
    unreliable: frozenset[str] = field(default=frozenset(), compare=False)

    def __bool__(self) -> bool:
        return bool(self.accepted or self.outcomes)

    @classmethod
    def of(cls, result: Result, run: Run, *, unsteady: bool = False) -> Coverage | None:
        """Return a result's coverage, or None if it says nothing that another run would repeat.

        `unsteady` says that the test is known to have a failure which comes and goes.
        """
        unsteady = unsteady or is_unsteady(result)
        cut_short = any(each.why is OmissionKind.REPEATS_CRASH for each in result.left_out)
        if result.verdict is Verdict.ERROR or not result.route or (unsteady and cut_short):
            return None
        outcomes = [
            KindOutcome(kind, each.condition, each.outcome)
            for kind, found in result.outcomes.items()
            for each in found
        ]
        unreliable = frozenset(o.kind for o in outcomes if unsteady and o.outcome in HARMFUL)
        reliable = frozenset(each for each in outcomes if each.kind not in unreliable)
        return cls(frozenset(result.covered), reliable, cases_of(run), unreliable)


def cases_of(run: Run) -> str:
    """Name all that decides which cases a run generates."""
    generator = f", Hypothesis {run.hypothesis}" if run.hypothesis else ""
    return f"dlconform {run.dlconform}, seed {run.seed}, {run.profile} profile{generator}"


def other_generator(before: Collection[str], now: Collection[str]) -> Iterator[str]:
    """Say so if two sets of runs drew their cases with different releases of Hypothesis."""
    was, found = ({*each} - {""} for each in (before, now))
    if was and found and was != found:
        yield (
            f"Note that Hypothesis changed, from {', '.join(sorted(was))} to "
            f"{', '.join(sorted(found))}. It draws other cases from the same seed, so a finding "
            "that only a generated case shows may come or go. Pin it to keep the same cases."
        )


def is_unsteady(result: Result) -> bool:
    """Tell whether a result has a failure that another run might not have."""
    return bool(result.unconfirmed) or any(map(comes_and_goes, result.findings))


def lacks_coverage(result: Result, run: Run) -> bool:
    """Tell whether `covered` is empty only because the suite did not fill it yet."""
    return is_old(run) and not result.covered and result.cases > result.refused


def differences(
    before: Coverage, now: Coverage, refusable: Collection[str] = ()
) -> tuple[list[str], list[str]]:
    """Describe the losses and the gains.

    `refusable` are features that used to go wrong, so that refusing them is no loss.
    """
    losses, gains = [], []
    if lost := before.accepted - now.accepted - set(refusable):
        losses.append(f"lost coverage of {', '.join(sorted(lost))}")
    if gained := now.accepted - before.accepted:
        gains.append(f"gained coverage of {', '.join(sorted(gained))}")
    alike: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for label, better, text in _outcome_changes(before, now):
        alike[better, text].append(label)
    for (better, text), labels in alike.items():
        (gains if better else losses).append(f"{', '.join(labels)} {text}")
    return losses, gains


def _outcome_changes(before: Coverage, now: Coverage) -> Iterator[tuple[str, bool, str]]:
    """Yield each kind of array that ends otherwise, whether that is better, and the change."""
    same_cases = before.cases == now.cases
    for kind in sorted({each.kind for each in before.outcomes} - now.unreliable):
        was, found = _words(before, kind), _words(now, kind)
        if not same_cases:
            # Only the fixed cases are common to both runs, and we cannot tell which outcomes are
            # theirs. They must have changed if the two runs share no outcome.
            if kind in before.accepted and found and not set(was) & set(found):
                yield _change(kind, was, found)
        elif not found:
            if kind not in before.accepted - now.accepted:
                yield kind, False, f"was {' or '.join(was)}, and is no longer tried"
        elif was != found:
            yield _change(kind, was, found)
        else:
            for condition in sorted({o.condition for o in before.outcomes if o.kind == kind}):
                was, found = _words(before, kind, condition), _words(now, kind, condition)
                if found and was != found:
                    yield _change(f"{kind} ({condition})" if condition else kind, was, found)


def _words(coverage: Coverage, kind: str, condition: str | None = None) -> list[str]:
    """Return the outcomes of one kind of array, from best to worst."""
    found = (o for o in coverage.outcomes if o.kind == kind and condition in (None, o.condition))
    return sorted({each.outcome for each in found}, key=rank)


def _change(label: str, was: list[str], now: list[str]) -> tuple[str, bool, str]:
    best, worst = (rank(now[0]), rank(was[0])), (rank(now[-1]), rank(was[-1]))
    no_worse = best[0] <= best[1] and worst[0] <= worst[1]
    better = no_worse and (best[0] < best[1] or worst[0] < worst[1])
    return label, better, f"was {' or '.join(was)}, now {' or '.join(now)}"
