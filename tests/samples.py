"""Small made-up reports, for the code that only reads reports, and commands run in this process."""

import io
from dataclasses import replace

from click.testing import CliRunner
from rich.console import Console

from dlconform.cli.app import app
from dlconform.settings import vocabulary
from dlconform_reports import expectations, terminal, terminal_report, wording
from dlconform_reports.judgement import Policy, judge
from dlconform_reports.merge import merge
from dlconform_reports.model import (
    Citation,
    Finding,
    Report,
    Result,
    RuleInfo,
    Run,
    TargetInfo,
    Verdict,
)

RULE, OTHER_RULE, PAIR_RULE = "layout.import.permuted", "layout.import.empty", "layout.pair.values"
RULES = [RULE, OTHER_RULE, PAIR_RULE]


def finding(id="aaa", verdict="fail", owner="lib", **fields):
    texts = {"summary": "it is wrong", "repro": f"print({id!r})\n", "kind": id, "case": {}}
    texts |= {"input": "float32 (2, 2)", "expected": "1", "actual": "2"}
    texts |= {"bug": f"bug-{id}", "title": f"`lib.from_dlpack` goes wrong in way {id}"}
    return Finding(id=id, owner=owner, verdict=Verdict(verdict), **texts | fields)


def result(*findings, verdict="pass", **fields):
    """By default, of the import of `lib` under RULE."""
    verdict = min((f.verdict for f in findings), key=lambda v: v.rank, default=Verdict(verdict))
    usual = {"rule": RULE, "producer": "reference", "consumer": "lib", "protocol": "dlpack"}
    usual |= {"route": "from_dlpack", "device": "cpu", "run": 0, "cases": 5, "refused": 0}
    return Result(verdict=verdict, findings=list(findings), **usual | fields)


def pair(*findings, **fields):
    """Of the partner's export to `lib`."""
    return result(*findings, **{"rule": PAIR_RULE, "producer": "guest"} | fields)


def report(*results, version="1.0", note="", complete=True, **fields):
    targets = {"lib": TargetInfo(version, note=note), "guest": TargetInfo("2.0", "partner")}
    usual = {"targets": targets, "platform": "Linux x86_64", "python": "3.11.7", "seed": 0}
    usual |= {"date": "2026-01-01T00:00:00+00:00", "rules": RULES, "protocols": ["dlpack"]}
    usual |= {"dlconform": "0.2.0"}
    rule = RuleInfo("layout", "must", "It is read right.", "dlpack.h")
    rules = dict.fromkeys(RULES, replace(rule, citations=[Citation("dlpack.h")]))
    return Report(1, complete, [Run(**usual | fields)], rules, list(results))


def together(*reports):
    return merge([(str(at), each) for at, each in enumerate(reports)])


def judged(report, path, words=None):
    return judge(report, Policy(expectations=expectations.load(path, words or vocabulary())))


def listed(found):
    """Return the changes of a judgement or a diff, as the terminal lists them."""
    return "\n".join(wording.listing(found.changes))


def rendered(report):
    screen = Console(file=io.StringIO(), width=terminal.WIDTH)
    terminal.show(screen, terminal_report.render(report))
    return screen.file.getvalue()


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
