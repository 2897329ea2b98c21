"""Words runs, findings and changes as plain text, for logs, test failures and renderers."""

from __future__ import annotations

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from dlconform_reports.baseline import route_key
from dlconform_reports.bugs import Bug
from dlconform_reports.caveats import UNCONFIRMED, frequency
from dlconform_reports.changes import BugName, Change, Kind
from dlconform_reports.controls import printable
from dlconform_reports.model import SIMULATED, Finding, Result, Run, Tier

SIMULATION_NOTICE = "SIMULATED: these results come from a simulated CUDA library, not a GPU."

_NOUNS = {
    Kind.REGRESSION: ("regression", "regressions"),
    Kind.SUITE: ("change of the suite", "changes of the suite"),
    Kind.FIX: ("fix", "fixes"),
    Kind.GAIN: ("gain", "gains"),
    Kind.UNMATCHED: ("entry that matches nothing", "entries that match nothing"),
    Kind.OTHER: ("other change", "other changes"),
}


def one_line(text: str) -> str:
    """Put a text on one line, with no control characters."""
    return printable(" ".join(text.split()))


def counted(number: int, noun: str) -> str:
    """Put a number before a noun, as in "1 case" and "1,200 cases"."""
    return f"{number:,} {noun}{'s' if number != 1 else ''}"


def environment(run: Run) -> str:
    """Describe a run by its targets and by how it was made."""
    targets = []
    for name, info in run.targets.items():
        labels = [
            info.note,
            "partner" if name in run.partners else "",
            "not tested" if info.error else "",
        ]
        label = ", ".join(filter(None, labels))
        targets.append(f"{name} {info.version}" + (label and f" ({label})"))
    device = run.device + (" (simulated)" if run.device == SIMULATED else "")
    facts = [device, run.hardware, run.platform, f"Python {run.python}"]
    facts.append(run.shard and f"shard {run.shard}")
    return one_line(f"{', '.join(targets)} on {', '.join(filter(None, facts))}")


def place(result: Result) -> str:
    """Say between whom, by which route and on which device a test ran."""
    place = f"{result.producer} > {result.consumer} by {result.protocol} ({result.route})"
    return place + {"cpu": "", SIMULATED: ", SIMULATED"}.get(result.device, f" on {result.device}")


def describe(result: Result, finding: Finding) -> list[tuple[str, str]]:
    """List the facts of a finding, each with its label."""
    return [
        ("problem", finding.summary),
        ("occurs", frequency(finding)),
        ("where", place(result)),
        ("input", finding.input),
        ("tried", "only the corner cases" if result.tier is Tier.CORNERS else ""),
        ("expected", finding.expected),
        ("actual", finding.actual),
        ("stderr", _telling_lines(finding.stderr)),
        ("trace", "\n".join(f"{e.stream:<18} {e.action:<6} {e.text}" for e in finding.trace)),
        ("source", finding.source),
        ("disputed", finding.dispute),
        ("upstream", finding.upstream),
        ("docs", finding.documented),
    ]


def _telling_lines(log: str) -> str:
    """Return the last lines of a worker's output, without any native stack trace."""
    lines = [
        line
        for line in log.splitlines()
        if not re.match(r"\s*(frame #|@|\*\*\*|<omitting|$)", line)
    ]
    return "\n".join(line.strip()[:300] for line in lines[-3:])


def facts(result: Result, finding: Finding) -> str:
    """Write the facts of a finding as plain lines."""
    rows = {"title": finding.title, **dict(describe(result, finding)), "where": result.key.where}
    rows |= {"owner": finding.owner, "bug": finding.owner and finding.bug, "id": finding.id}
    lines = (
        f"{label:10}{text}".replace("\n", "\n" + " " * 10) for label, text in rows.items() if text
    )
    return printable("\n".join(lines))


def other_places(bug: Bug) -> str:
    """List the other rules, routes and pairs in which a bug shows."""
    (first, _), *others = bug.findings
    places, pairs = [], []
    for result, _ in others:
        if not result.one_sided:
            pairs.append(f"{result.producer} > {result.consumer}")
        elif result.rule != first.rule:
            places.append(result.rule)
        elif result.key != first.key:
            [name] = result.key.frameworks
            mode = "" if name in first.key.frameworks else f"{name} by "
            places.append(f"{mode}{result.protocol} ({result.route})")
    return ", ".join(dict.fromkeys(places + pairs))


def headline(bug: Bug) -> str:
    """Name a bug in one line, with its owner and what a reader must know beside it."""
    marks = f" ({', '.join(bug.marks)})" if bug.marks else ""
    return one_line(f"{bug.owner}: {bug.title}{marks}")


def unconfirmed(result: Result, finding: Finding) -> str:
    """Describe a failure that was seen only once. It has no owner, since it accuses nobody."""
    return f"UNCONFIRMED: {UNCONFIRMED}\n{facts(result, replace(finding, owner=''))}"


def script(finding: Finding) -> str:
    """Write a finding's script under a line that names it."""
    return printable(f"This script shows finding {finding.id}:\n\n{finding.repro.rstrip()}")


def distinct(changes: Iterable[Change]) -> list[Change]:
    """Sort changes by kind, and keep one of each, however many runs or rules show it."""
    alike: dict[object, list[Change]] = defaultdict(list)
    for change in changes:
        key = route_key(change.key) if change.of_coverage else change.key
        alike[change.kind, key, remark(change)].append(change)
    once = map(_folded, alike.values())
    return sorted(once, key=lambda change: (list(Kind).index(change.kind), change.key.rule))


def _folded(alike: list[Change]) -> Change:
    first, others = alike[0], len({change.key.rule for change in alike}) - 1
    more = f" (and under {counted(others, 'more rule')})"
    return replace(first, text=first.text + more) if others else first


def remark(change: Change) -> str:
    """Describe a change in one line, with its new findings."""
    news = "".join(f"; {finding.summary} ({_label(finding)})" for finding in change.findings)
    text = change.text + news.replace(";", ":", 1)
    if change.kind is Kind.SUITE:
        return one_line(f"the suite changed: {text}" + (" (not counted)" if change.excused else ""))
    return one_line(
        text + (" (not counted: it may be the partner's doing)" if change.excused else "")
    )


def _label(finding: Finding) -> str:
    return ", ".join(filter(None, (finding.id, frequency(finding))))


def tally(changes: Iterable[Change]) -> str:
    """Count the changes of each kind, in words."""
    counts = Counter(change.kind for change in distinct(changes))
    return ", ".join(f"{n} {_NOUNS[kind][n != 1]}" for kind, n in counts.items()) or "no change"


def listing(changes: Iterable[Change]) -> Iterator[str]:
    """Yield a paragraph for each kind of change to each bug, and then under each rule."""
    for kind, subject, same in by_subject(changes):
        rule = same[0].key.rule
        lines = [one_line(f"{kind.upper()} {rule}" + ("" if subject == rule else f": {subject}"))]
        for change in same:
            other = "" if change.key.rule == rule else f", under {change.key.rule}"
            lines += (f"  {one_line(change.where + other)}", f"    {remark(change)}")
        yield "\n".join(lines)


def by_subject(changes: Iterable[Change]) -> Iterator[tuple[Kind, BugName | str, list[Change]]]:
    """Group the changes of each kind by their bugs, the worst first, and the rest by rule."""
    for kind, same in groupby(distinct(changes), lambda change: change.kind):
        names: dict[str, BugName] = {}
        of_bug, of_rule = defaultdict(list), defaultdict(list)
        for change in same:
            for bug in change.bugs:
                names[bug.id] = min(bug, names.get(bug.id, bug), key=lambda each: each.precedence)
            for id in dict.fromkeys(bug.id for bug in change.bugs):
                of_bug[id].append(change)
            if not change.bugs:
                of_rule[change.key.rule].append(change)
        for name in sorted(names.values(), key=lambda bug: bug.verdict.rank):
            yield kind, name, sorted(of_bug[name.id], key=lambda change: name not in change.bugs)
        yield from ((kind, *each) for each in of_rule.items())


def worst_new(changes: Iterable[Change]) -> tuple[Result, Finding] | None:
    """Return the worst new finding. A one-sided finding goes before a pair's that it explains."""
    new = [(c.result, finding) for c in changes if c.result for finding in c.findings]
    return min(new, key=lambda each: (bool(each[1].cause), each[1].verdict.rank), default=None)


def failure(changes: Sequence[Change]) -> str:
    """Return the whole message of a failed test."""
    parts = [facts(c.result, finding) for c in changes if c.result for finding in c.findings]
    worst = worst_new(changes)
    return "\n\n".join([*listing(changes), *parts, *([script(worst[1])] if worst else [])])


def update_command(report: str | Path, expectations: Path) -> str:
    """Give the command that brings an expectations file up to date."""
    return printable(shlex.join(["dlconform", "expect", str(report), "-o", str(expectations)]))
