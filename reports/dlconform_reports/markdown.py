"""Renders Markdown for a job summary or a pull request.

Text from a report is always set as code, where no link, mention or tag takes effect.
"""

from __future__ import annotations

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dlconform_reports import caveats, wording
from dlconform_reports.causes import Cause, causes
from dlconform_reports.changes import Change
from dlconform_reports.diff import Diff
from dlconform_reports.judgement import FINDINGS, TROUBLE, Judgement
from dlconform_reports.model import Finding, Report, Result, RuleInfo, Run, Verdict
from dlconform_reports.terminal import printable

#: GitHub refuses a comment of more than 65,536 characters.
MAX_CHARACTERS = 60_000
MAX_ROWS = 60
MAX_LINES = 20

_TITLES = {0: "passed", FINDINGS: "failed", TROUBLE: "not conclusive"}


def render(judgement: Judgement, report_name: str = "REPORT") -> str:
    """Write the summary of a run, as a CI job shows it."""
    report, expectations = judgement.report, judgement.policy.expectations
    parts = [f"## dlconform: {_TITLES[judgement.status]}", _runs(report.runs)]
    parts += (_fenced(trouble[:2000]) for trouble in judgement.troubles)
    if expectations is not None:
        parts.append(
            f"Against {_code(str(expectations.path))}: {wording.tally(judgement.changes)}."
        )
        notes = judgement.notes
        if judgement.changes:
            parts.append(_changes(judgement.changes))
        parts += (_fenced(note[:2000]) for note in notes)
        if judgement.changes or notes:
            command = wording.update_command(report_name, expectations.path)
            parts += ["To accept these:", _fenced(command, "sh")]
    if report.results:
        parts += ["### Results by verdict", _totals(report)]
    parts += _caveats(report)
    return _with_findings(parts, causes(report), judgement.changes)


def render_diff(diff: Diff) -> str:
    """Write the changes between two reports."""
    parts = [f"## dlconform: {wording.tally(diff.changes)}"]
    parts += ["Old:", _runs(diff.old.runs), "New:", _runs(diff.new.runs)]
    parts += (_fenced(trouble[:2000]) for trouble in (*diff.troubles, *diff.notes))
    parts.append(f"Results in both: {diff.compared:,}.")
    if diff.changes:
        parts.append(_changes(diff.changes))
    new = [cause for cause in causes(diff.new) if _shows_in(cause, _new_ids(diff.changes))]
    return _with_findings(parts, new, diff.changes)


def bug_report(result: Result, finding: Finding, run: Run, rule: RuleInfo) -> str:
    """Word a finding for a framework's tracker."""
    tested = {name: info for name, info in run.targets.items() if name in result.key.frameworks}
    ran = replace(run, targets=tested)
    parts = [
        _code(finding.summary),
        f"Seen with {_code(wording.environment(ran))}.",
        _fenced(finding.repro, finding.language),
        _fenced(wording.facts(result, finding)),
        f"It breaks dlconform's rule {_code(result.rule)}: {_code(rule.summary)}",
        *(f"<{link}>" for link in rule.links if re.fullmatch(r"https?://[^\s<>]+", link)),
    ]
    return "\n\n".join(parts) + "\n"


def _code(text: str) -> str:
    text = wording.one_line(text)[:400]
    ticks = _more_ticks_than(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _fenced(text: str, language: str = "text") -> str:
    ticks = _more_ticks_than(text, 3)
    return f"{ticks}{language}\n{printable(text).rstrip()}\n{ticks}"


def _more_ticks_than(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows[:MAX_ROWS]]
    text = "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in lines)
    return text + _and_more(len(rows) - MAX_ROWS)


def _and_more(count: int) -> str:
    return f"\n\nThe report has {count} more." if count > 0 else ""


def _runs(runs: Iterable[Run]) -> str:
    # As a block and not as a span, whose length is limited: no label may be cut off.
    return _fenced("\n".join(dict.fromkeys(map(wording.environment, runs))))


def _changes(changes: Sequence[Change]) -> str:
    rows = [
        (
            change.kind,
            _code(change.key.rule),
            _code(change.where),
            _code(wording.remark(change)),
        )
        for change in wording.distinct(changes)
    ]
    return _table(["Kind", "Rule", "Where", "What"], rows)


def _totals(report: Report) -> str:
    pairs: dict[str, Counter[Verdict]] = defaultdict(Counter)
    for result in report.results:
        device = "" if result.device == "cpu" else f" on {result.device}"
        label = " (simulated)" if result.simulated else ""
        pairs[f"{result.producer} > {result.consumer}{device}{label}"][result.verdict] += 1
    shown = [verdict for verdict in Verdict if any(counts[verdict] for counts in pairs.values())]
    rows = [[_code(pair), *(str(counts[v] or "") for v in shown)] for pair, counts in pairs.items()]
    return _table(["Producer > consumer", *shown], rows)


def _caveats(report: Report) -> Iterator[str]:
    if gaps := caveats.warnings(report):
        yield from ("### Too little was tested", _lines([f"{name}: {text}" for name, text in gaps]))
    if once := caveats.unconfirmed(report):
        rows = [f"{r.rule}, {r.key.where}: {f.summary} ({f.input})" for r, f in once]
        yield from ("### UNCONFIRMED", "Each of these fails no run: it was seen only once.")
        yield _lines(rows)
    if omitted := caveats.left_out(report):
        yield from ("### Left out", _lines([f"{name}: {text}" for name, text in omitted]))


def _lines(texts: Sequence[str]) -> str:
    block = _fenced("\n".join(wording.one_line(text)[:300] for text in texts[:MAX_LINES]))
    return block + _and_more(len(texts) - MAX_LINES)


def _new_ids(changes: Iterable[Change]) -> set[str]:
    return {finding.id for change in changes for finding in change.findings}


def _shows_in(cause: Cause, ids: set[str]) -> bool:
    return any(finding.id in ids for _, finding in cause.findings)


def _with_findings(parts: list[str], found: list[Cause], changes: Sequence[Change]) -> str:
    """Append the findings, the failing ones first. If room is short, leave out scripts first."""
    new = _new_ids(changes)
    found = sorted(found, key=lambda cause: not _shows_in(cause, new))
    forms = [tuple(_forms(cause, new)) for cause in found]
    room = MAX_CHARACTERS - sum(len(part) + 2 for part in parts)
    shown: list[str] = []
    for short, long in forms:
        form = long if not shown and len(long) < room else short
        if len(form) > room:
            break
        shown.append(form)
        room -= len(form) + 2
    for at, (_, long) in enumerate(forms[: len(shown)]):
        if (extra := len(long) - len(shown[at])) <= room:
            shown[at], room = long, room - extra
    if shown != [long for _, long in forms]:
        shown.append("The report has the findings and scripts for which there is no room here.")
    return "\n\n".join([*parts, *(["### Findings"] if found else []), *shown]) + "\n"


def _forms(cause: Cause, new: set[str]) -> Iterator[str]:
    """Yield a finding's text without its script, and then with it."""
    result, finding = next((each for each in cause.findings if each[1].id in new), cause.first)
    title = f"{cause.owner}: {cause.rule}: {finding.summary}"
    title += " (simulated)" if result.simulated else ""
    title += " (intermittent)" if finding.intermittent else ""
    mark = "\N{CROSS MARK} " if finding.id in new else ""
    summary = f"{mark}<b>{finding.verdict}</b> <code>{html.escape(wording.one_line(title))}</code>"
    facts = _fenced(wording.facts(result, finding))
    for body in (facts, f"{facts}\n\n{_fenced(finding.repro, finding.language)}"):
        yield f"<details>\n<summary>{summary}</summary>\n\n{body}\n\n</details>"
