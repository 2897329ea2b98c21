"""Words a confirmed fault as a finding."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dlconform.cases.codec import encode
from dlconform.cases.model import Case
from dlconform.devices import HOST
from dlconform.engine.evidence import Evidence, evidence_of
from dlconform.engine.kinds import kind_of
from dlconform.engine.levels import assess
from dlconform.engine.links import linked
from dlconform.engine.proof import EarlierCase, Proof, Recurrence
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.engine.titles import place_of, title_of
from dlconform.rules.catalogue import RULES
from dlconform.scenario.faults import Fault
from dlconform.scenario.steps import CandidateCause, Step, StepKind
from dlconform.workers.specs import TestSpec
from dlconform_reports.bugs import bug_id
from dlconform_reports.controls import printable
from dlconform_reports.model import BOTH, Event, Finding

_STDERR_CHARACTERS = 6000


@dataclass(frozen=True)
class UnattributedFinding:
    """A finding, with what is needed to trace it to its cause."""

    finding: Finding
    fault: Fault
    case: Case
    recurrence: Recurrence
    evidence: Evidence
    candidates: tuple[CandidateCause, ...] = ()
    #: The number of the signal by which the process died, or 0.
    signal: int = 0
    #: The value or exception that was found, without the label of its check.
    seen: str = ""
    #: The tests whose cases must run first, in the same process.
    earlier: tuple[TestSpec, ...] = ()


def finding_id(test: TestSpec, kind: str) -> str:
    """Compute an id. It never depends on the case, so it is the same under every seed."""
    parts = [test.rule, test.producer, test.consumer, test.protocol, test.route, kind]
    parts += [] if test.device == HOST else [test.device.name]
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:10]


def _bug_id(test: TestSpec, libraries: list[str], evidence: Evidence) -> str:
    """Compute the id of a finding's own bug. No route, protocol or partner goes into it."""
    rule = RULES[test.rule]
    signature = [test.rule, evidence.kind]
    if evidence.mechanism:
        signature = [rule.side, evidence.mechanism]
    elif rule.side in ("import", "export"):
        # In a pair, the partner decides which inputs are tried. And a release that gains versioned
        # capsules would otherwise seem to have a new bug in its legacy ones.
        signature += (f"{name} {value}" for name, value in evidence.needs if name != "capsule")
    return bug_id(libraries, test.device.name, *signature)


def finding_of(
    runner: CaseRunner, test: TestSpec, proof: Proof, results: Sequence[CaseResult] = ()
) -> UnattributedFinding:
    """Describe the fault that a proof shows. `results` are those of all the test's cases."""
    result, fault = proof.result, proof.result.fault
    assert fault is not None
    id = finding_id(test, fault.kind)
    sole = test.frameworks[0] if len(set(test.frameworks)) == 1 else None
    assessment = assess(test, result, runner.capabilities)
    evidence = evidence_of(result, results)
    title = title_of(test, runner.capabilities, proof, evidence)
    heading = _heading(runner, test, proof, f"{title} (dlconform:{id})")
    script = kind_of(test, runner.capabilities).script(runner, test, proof, heading)
    # The trials of the script may have shown that the fault needs less than the case has, or more.
    title, drafted = title_of(test, runner.capabilities, proof, evidence, script), title
    script = replace(script, text=script.text.replace(printable(drafted), printable(title), 1))
    seen = result if script.has_the_steps else replace(result, steps=[])
    expected, actual = _expected_and_actual(seen, runner.timeout_of(test), script.code)
    wanted, found = (result.mismatch and result.mismatch.elements) or ([], [])
    owner = sole or result.responsibility.owner or BOTH
    owners = {n: runner.capabilities[n] for n in test.frameworks if owner in (n, BOTH)}
    libraries = [each.names.library or name for name, each in owners.items()] or [owner]
    finding = Finding(
        id=id,
        bug=_bug_id(test, libraries, evidence),
        title=title,
        owner=owner,
        summary=fault.summary,
        case=_as_json(result.case),
        repro=script.text,
        language=script.language,
        has_script=script.works,
        verdict=assessment.verdict,
        kind=fault.kind,
        input=proof.input,
        expected=expected,
        actual=script.actual or actual,
        elements_wanted=wanted,
        elements_found=found,
        source=assessment.grounds,
        source_url=assessment.source.url,
        dispute=assessment.dispute,
        stderr=scrub_log(result.death.log) if result.death else "",
        trace=[Event(**vars(event)) for event in result.timeline],
        intermittent=proof.recurrence is Recurrence.INTERMITTENT,
        seen=proof.seen,
        tried=proof.tried,
        history=[_earlier_as_json(each) for each in proof.history],
    )
    return UnattributedFinding(
        linked(finding, test, [*owners.values()]),
        fault,
        result.case,
        proof.recurrence,
        evidence,
        result.responsibility.candidates,
        result.death.signal if result.death else 0,
        result.found,
        tuple(dict.fromkeys(each.test for each in proof.history)),
    )


def _as_json(case: Case) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(json.dumps(encode(case)))
    return data


def _earlier_as_json(earlier: EarlierCase) -> dict[str, Any]:
    names = "rule", "protocol", "producer", "via", "consumer", "route"
    test = {name: getattr(earlier.test, name) for name in names}
    return {**test, "case": _as_json(earlier.case), "times": earlier.times}


def _expected_and_actual(result: CaseResult, timeout: float, script: str) -> tuple[str, str]:
    if result.death is None:
        return result.expected, result.actual
    last = result.steps[-1] if result.steps else Step(StepKind.SETUP)
    where = f" {place_of(last)}" if result.death.located and result.steps else ""
    # A plainer script may have done away with a name of ours, which then tells nobody anything.
    if where and any(name not in script for name in re.findall(r"\w+", last.code)):
        where = " at the last step of the script"
    expected = "a result or an exception"
    if last.kind in (StepKind.DROP, StepKind.DO):  # It has no result, and nothing to refuse.
        expected = "no hang" if result.death.hung else "no crash"
    if result.death.hung:
        idle = result.death.idle
        wait = f"and no work for {idle:g} s" if idle else f"for {timeout:g} s"
        return expected, f"no answer {wait}{where}"
    expected = "a normal exit" if last.kind is StepKind.EXIT else expected
    return expected, f"it {result.death.how}{where}"


def _heading(runner: CaseRunner, test: TestSpec, proof: Proof, title: str) -> str:
    death = proof.result.death
    in_title = kind_of(test, runner.capabilities).own_call(test)
    names = dict.fromkeys(test.frameworks[: -1 if in_title else None])
    versions = ", ".join(f"{name} {runner.capabilities[name].version}" for name in names)
    lines = [f"{versions}: {title}" if versions else title]
    if proof.tried:
        lines.append(f"It does not show every time: seen {proof.seen:,} of {proof.tried:,}.")
    if death and death.out_of_memory:
        lines.append("TAKE CARE: this script takes memory without end.")
    if test.device.simulated:
        lines.append(
            "SIMULATED: seen on a simulated CUDA library, not on a GPU. To run this script there: "
            "dlconform simulate repro.py"
        )
    return printable("\n".join(lines))


def scrub_log(log: str) -> str:
    """Remove what differs between runs and machines: paths, addresses, times and thread ids."""
    log = re.sub(r"(?<![\w.])/[^\s'\"(]*/(site-packages|lib|bin)/", "", log)
    log = re.sub(r"0x[0-9a-fA-F]{7,}", "0x...", log)
    log = re.sub(r"(?m)^([IWEF])\d{4} [\d:.]+ +\d+ ", r"\1 ", log)
    return log.strip()[-_STDERR_CHARACTERS:]
