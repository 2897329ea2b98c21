"""Renders Markdown for a job summary or a pull request.

Text from a report is set as code, unless it is plain words, so that no link, mention or tag
takes effect.
"""

from __future__ import annotations

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dlconform_reports import caveats, wording
from dlconform_reports.bugs import Bug, bugs
from dlconform_reports.changes import Change
from dlconform_reports.controls import printable
from dlconform_reports.diff import Diff
from dlconform_reports.judgement import FINDINGS, TROUBLE, Judgement
from dlconform_reports.model import Report, RuleInfo, Run, Verdict

#: GitHub refuses a comment of more than 65,536 characters.
MAX_CHARACTERS = 60_000
MAX_ROWS = 60
MAX_LINES = 20

_URL = re.compile(r"https?://[^\s<>]+")
#: A word or a code span, with no more than plain punctuation around it.
_INERT = re.compile(r"""[("]*(`[^`]+`|(?!www\.)[^\W_]+([-=.'_][^\W_]+)*|-\d+)?('s)?[)",.:;]*""")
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
    after = ["### Results by verdict", _totals(report)] if report.results else []
    return _with_bugs(parts, bugs(report), judgement.changes, [*after, *_caveats(report)])


def render_diff(diff: Diff) -> str:
    """Write the changes between two reports."""
    parts = [f"## dlconform: {wording.tally(diff.changes)}"]
    parts += ["Old:", _runs(diff.old.runs), "New:", _runs(diff.new.runs)]
    parts += (_fenced(trouble[:2000]) for trouble in (*diff.troubles, *diff.notes))
    parts.append(f"Results in both: {diff.compared:,}.")
    if diff.changes:
        parts.append(_changes(diff.changes))
    new = [bug for bug in bugs(diff.new) if _shows_in(bug, _new_ids(diff.changes))]
    return _with_bugs(parts, new, diff.changes, [])


def bug_report(bug: Bug, run: Run, rule: RuleInfo) -> str:
    """Word a bug for a framework's tracker. `run` and `rule` are those of its first finding."""
    result, finding = bug.first
    names = result.key.frameworks
    tested = {name: info for name, info in run.targets.items() if name in names}
    ran = replace(run, targets={n: replace(info, role="target") for n, info in tested.items()})
    facts = dict(wording.describe(result, finding))
    links = {"Known upstream": bug.upstream, "Documented": bug.documented}
    links["Disputed"] = finding.dispute
    sections = {
        "Script": [_fenced(finding.repro, finding.language)],
        "Expected": [_fenced(finding.expected)],
        "Actual": [
            _fenced("\n".join(filter(None, (finding.actual, facts["occurs"], facts["stderr"]))))
        ],
        "Versions": [_fenced(wording.environment(ran))],
        "Source": [
            f"The rule is: {prose(rule.summary)}",
            prose(finding.source),
            f"<{finding.source_url}>" if _URL.fullmatch(finding.source_url) else "",
            *(f"{label}: <{url}>" for label, url in links.items() if _URL.fullmatch(url)),
        ],
    }
    parts = [f"# {prose(bug.title)}", wording.SIMULATION_NOTICE if result.simulated else ""]
    parts += (text for name, texts in sections.items() for text in (f"### {name}", *texts))
    parts.append(f"Found by dlconform's rule {_code(result.rule)}, as bug {_code(bug.id)}.")
    if others := wording.other_places(bug):
        parts[-1] += f" It also shows in {_code(others)}."
    return "\n\n".join(filter(None, parts)) + "\n"


def prose(text: str) -> str:
    """Keep the code spans of a text. Any other word that could take effect is set as code too."""
    words = re.findall(r"(?:`[^`]+`|\S)+", wording.one_line(text))
    return " ".join(word if _INERT.fullmatch(word) else _code(word) for word in words)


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
    """Give a row to each bug that has changed, and to each other change."""
    rows = []
    for kind, subject, same in wording.by_subject(changes):
        is_bug = not isinstance(subject, str)
        more = f", and {len(same) - 1} more" if is_bug and same[1:] else ""
        for change in same[:1] if is_bug else same:
            where = f"{change.key.rule}, {change.where}" if is_bug else change.where
            cells = _code(str(subject)), _code(where) + more, _code(wording.remark(change))
            rows.append((kind, *cells))
    return _table(["Kind", "Bug or rule", "Where", "What"], rows)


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


def _shows_in(bug: Bug, ids: set[str]) -> bool:
    return any(finding.id in ids for _, finding in bug.findings)


def _with_bugs(
    parts: list[str], found: list[Bug], changes: Sequence[Change], after: list[str]
) -> str:
    """Put the bugs between, the failing ones first. If room is short, leave out scripts first."""
    new = _new_ids(changes)
    found = sorted(found, key=lambda bug: not _shows_in(bug, new))
    forms = [tuple(_forms(bug, new)) for bug in found]
    room = MAX_CHARACTERS - sum(len(part) + 2 for part in (*parts, *after))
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
        shown.append("The report has the bugs and scripts for which there is no room here.")
    return "\n\n".join([*parts, *(["### Bugs"] if found else []), *shown, *after]) + "\n"


def _forms(bug: Bug, new: set[str]) -> Iterator[str]:
    """Yield a bug's text without its script, and then with it."""
    failing = [each for each in bug.findings if each[1].id in new]
    result, finding = Bug(bug.id, failing or bug.findings).plainest
    mark = "\N{CROSS MARK} " if failing else ""
    summary = f"{mark}<b>{bug.verdict}</b> <code>{html.escape(wording.headline(bug))}</code>"
    facts = _fenced(f"{'rule':10}{wording.one_line(bug.rule)}\n{wording.facts(result, finding)}")
    for body in (facts, f"{facts}\n\n{_fenced(finding.repro, finding.language)}"):
        yield f"<details>\n<summary>{summary}</summary>\n\n{body}\n\n</details>"
