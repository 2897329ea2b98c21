"""Gathers the findings of each bug, and finds a bug or a finding by its id."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from dlconform_reports.errors import BadInput, nearest
from dlconform_reports.grouping import group_by
from dlconform_reports.model import BOTH, Finding, Report, Result, Run, Verdict

Located = tuple[Result, Finding]


def bug_id(libraries: Iterable[str], device: str, *signature: str) -> str:
    """Compute a bug's id from who has it and what tells it from their other bugs."""
    parts = ["bug", " and ".join(sorted(set(libraries))), device, *signature]
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:10]


def owners_of(result: Result, finding: Finding) -> list[str]:
    """List the targets that a finding is charged to."""
    return sorted(result.key.frameworks) if finding.owner == BOTH else [finding.owner]


@dataclass(frozen=True)
class Bug:
    """A bug is what a maintainer would file: one cause, with every finding that it explains."""

    id: str
    #: The first shows the cause itself, at its worst, and gives the bug its title and its level.
    findings: list[Located]

    @property
    def first(self) -> Located:
        """The finding that represents the bug, with its result."""
        return self.findings[0]

    @property
    def title(self) -> str:
        """The title of the finding that represents it."""
        return self.first[1].title

    @property
    def verdict(self) -> Verdict:
        """The verdict of the finding that represents it."""
        return self.first[1].verdict

    @property
    def owner(self) -> str:
        """The names of the libraries at fault, as one phrase."""
        return " and ".join(owners_of(*self.first))

    @property
    def rule(self) -> str:
        """Return the rule that shows the cause, even if the run did not select it."""
        result, finding = self.first
        return finding.cause or result.rule

    @property
    def is_serious(self) -> bool:
        """Whether its verdict is a hazard or worse."""
        return self.verdict.rank <= Verdict.HAZARD.rank

    @property
    def upstream(self) -> str:
        """Where it has been reported, according to the first finding that says so."""
        return next((each.upstream for _, each in self.findings if each.upstream), "")

    @property
    def documented(self) -> str:
        """Return a page that warns of the bug's worst effect. One about a milder does not count."""
        worst = (each for _, each in self.findings if each.verdict is self.verdict)
        return next((each.documented for each in worst if each.documented), "")

    @property
    def marks(self) -> list[str]:
        """List what a reader must know beside the title."""
        result, finding = self.first
        marks = {"simulated": result.simulated, "intermittent": finding.intermittent}
        marks |= {"known upstream": bool(self.upstream), "documented": bool(self.documented)}
        return [word for word, holds in marks.items() if holds]

    @property
    def plainest(self) -> Located:
        """Return the first finding, unless another of the same title has a much shorter script.

        That must need no further library, whose own faults could keep it failing after a mend.
        Every script has NumPy anyway.
        """
        needed = {*self.first[0].key.frameworks, "numpy"}

        def cost(located: Located) -> tuple[bool, bool, bool, float]:
            result, finding = located
            lines = finding.repro.count("\n") * (0.75 if located is self.first else 1)
            needs_more = not needed.issuperset(result.key.frameworks)
            return not finding.has_script, finding.intermittent, needs_more, lines

        alike = [each for each in self.findings if each[1].verdict is self.verdict]
        if self.first[1].has_script:
            alike = [each for each in alike if each[1].title == self.title]
        return min(alike, key=cost)

    def led_by(self, result: Result, finding: Finding) -> Bug:
        """Return the bug with this one of its findings first."""
        others = (each for each in self.findings if each[1] is not finding)
        return Bug(self.id, [(result, finding), *others])


def bugs(report: Report) -> list[Bug]:
    """List a report's bugs, the worst first."""
    return grouped(report.findings(), report.runs)


def grouped(findings: Iterable[Located], runs: Iterable[Run]) -> list[Bug]:
    """Group findings by bug. A library itself goes before its further modes."""
    leading = {name for run in runs for name, info in run.targets.items() if info.is_base(name)}

    places: dict[int, int] = {}

    def precedence(located: Located) -> tuple[object, ...]:
        """Within one result, the finding that shows on more arrays says more of the bug."""
        result, finding = located
        place = places.setdefault(id(result), len(places))
        is_indirect = finding.owner not in leading, not result.one_sided
        return bool(finding.cause), finding.verdict.rank, is_indirect, place, -len(finding.affects)

    groups = group_by(sorted(findings, key=precedence), lambda located: located[1].bug)
    found = [Bug(name, members) for name, members in groups.items()]
    return sorted(found, key=lambda bug: (bug.verdict.rank, bug.owner))


def bug_with(report: Report, result: Result, finding: Finding) -> Bug | None:
    """Return the bug of a finding, with that finding first. An unconfirmed one has none."""
    if not any(finding is each for each in result.findings):
        return None
    [bug] = (each for each in bugs(report) if each.id == finding.bug)
    return bug.led_by(result, finding)


def find(report: Report, id: str) -> Located:
    """Return the finding with this id, or with the only id that starts so.

    The id of a bug stands for its plainest finding.
    """
    found = {each.id: (result, each) for result in report.results for each in result.unconfirmed}
    found |= {finding.id: (result, finding) for result, finding in report.findings()}
    found |= {bug.id: bug.plainest for bug in bugs(report)}
    matches = [known for known in found if id and known.lower().startswith(id.lower())]
    if len(matches) > 1:
        raise BadInput(f"{id!r} could be {' or '.join(matches[:5])}")
    if not matches:
        raise BadInput(f"the report has no bug or finding {id!r}. {nearest(id, found)}".strip())
    return found[matches[0]]
