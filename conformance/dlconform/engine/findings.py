"""Words a confirmed fault as a finding."""

from __future__ import annotations

import hashlib
import json
import math
import re
import threading
from dataclasses import dataclass

from dlconform.adapter import CPU, CUDA_SIM
from dlconform.cases.codec import encode
from dlconform.engine.bench import Bench, Trial
from dlconform.engine.plan import subject
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Rule
from dlconform.rules.sources import Source
from dlconform.scripts.assemble import assemble
from dlconform.scripts.definitions import Unquotable
from dlconform.workers.cell import Cell
from dlconform.workers.process import RUNAWAY
from dlconform_reports.model import BOTH, Event, Finding, Verdict
from dlconform_reports.terminal import printable

_BY_LEVEL = {"must": Verdict.FAIL, "should": Verdict.WARN, "hazard": Verdict.HAZARD}
_STDERR_CHARACTERS = 6000
#: In Python 3.11, `ast.parse` raises SystemError if another thread enters it meanwhile.
_PARSING = threading.Lock()


@dataclass(frozen=True)
class Charge:
    """A finding, and the one-sided (framework, rule) whose findings would explain it."""

    finding: Finding
    suspects: tuple[tuple[str, str], ...] = ()


def finding_id(cell: Cell, kind: str) -> str:
    """Never from the case, so that it is the same under every seed."""
    parts: tuple[str, ...] = (
        cell.rule,
        cell.producer,
        cell.consumer,
        cell.protocol,
        cell.route,
        kind,
    )
    parts += () if cell.device == CPU else (cell.device,)
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:10]


def verdict_of(rule: Rule, source: Source, trial: Trial) -> Verdict:
    if "hazard" in (rule.level, source.level):
        return Verdict.HAZARD
    if trial.fault is None:
        return Verdict(trial.status)
    return _BY_LEVEL[trial.fault.level or source.level or rule.level]


def charge(bench: Bench, cell: Cell, trial: Trial) -> Charge:
    """`trial` is a traced one."""
    assert trial.kind is not None
    rule = RULES[cell.rule]
    blame = trial.last(blame=True)
    sole = cell.frameworks[0] if len(set(cell.frameworks)) == 1 else None
    summary, expected, actual = _story(trial, bench.timeout)
    id = finding_id(cell, trial.kind)
    versions = ", ".join(f"{n} {bench.surveys[n].version}" for n in dict.fromkeys(cell.frameworks))
    title = (
        f"{versions}: {summary}.\nInput: {trial.case}\nFound by dlconform: {rule.id}, finding {id}"
    )
    if trial.detail.startswith(RUNAWAY):
        title += "\nTAKE CARE: this script takes memory without end."
    if cell.device == CUDA_SIM:
        title += "\nSIMULATED: seen on a simulated CUDA library, not on a GPU. To run this script "
        title += "there: dlconform simulate repro.py"
    route = subject(cell, bench.surveys)[1]
    source = rule.source_for(cell.protocol, route.carrier if route else "object")
    finding = Finding(
        id=id,
        owner=sole or blame.get("owner") or BOTH,
        summary=summary,
        case=json.loads(json.dumps(encode(trial.case))),
        repro=_script(rule, trial, printable(title), bench.timeout),
        verdict=verdict_of(rule, source, trial),
        kind=trial.kind,
        input=str(trial.case),
        expected=expected,
        actual=actual,
        source=_cite(source, bench, cell),
        stderr=_scrub(trial.log) if trial.died else "",
        trace=[Event(**event) for event in trial.timeline],
    )
    return Charge(finding, tuple((name, id) for name, id in blame.get("suspects", ())))


def _story(trial: Trial, timeout: float) -> tuple[str, str, str]:
    if trial.fault is not None:
        return trial.fault.summary, trial.expected, trial.actual
    last = trial.last()
    code = last.get("code", "").partition("\n")[0]
    where = f"in `{code if len(code) < 70 else code[:66] + '...'}`"
    where = {"exit": "as it exits", "drop": f"at `del {last.get('target')}`"}.get(
        last.get("mode", ""), where
    )
    if trial.status == "timeout":
        return (
            "the process hangs",
            "a result or an exception",
            f"no answer for {timeout:g} s {where}",
        )
    expected = "a normal exit" if last.get("mode") == "exit" else "a result or an exception"
    return "the process dies", expected, f"it {trial.detail} {where}"


def _script(rule: Rule, trial: Trial, title: str, timeout: float) -> str:
    steps = [step for step in trial.steps if step["mode"] != "exit"]
    if reason := next((step["unquotable"] for step in steps if "unquotable" in step), None):
        return _no_script(reason)
    alarm = math.ceil(timeout) if trial.status == "timeout" else 0
    try:
        with _PARSING:
            return assemble(
                steps, title, died=trial.died, alarm=alarm, debug_allocator=rule.debug_allocator
            )
    except Unquotable as error:
        return _no_script(str(error))


def _no_script(reason: str) -> str:
    return f"raise NotImplementedError({f'the adapter cannot be quoted: {reason}'!r})\n"


def _cite(source: Source, bench: Bench, cell: Cell) -> str:
    claims = all(bench.surveys[name].claims_array_api for name in cell.frameworks)
    if source.is_array_api and not claims:
        return f"{source}. This library does not claim the standard, which only recommends it then."
    return str(source)


def _scrub(log: str) -> str:
    """Without what differs between runs and machines: paths, addresses, times and thread ids."""
    log = re.sub(r"(?<![\w.])/[^\s'\"(]*/(site-packages|lib|bin)/", "", log)
    log = re.sub(r"0x[0-9a-fA-F]{7,}", "0x...", log)
    log = re.sub(r"(?m)^([IWEF])\d{4} [\d:.]+ +\d+ ", r"\1 ", log)
    return log.strip()[-_STDERR_CHARACTERS:]
