"""Words a confirmed fault as a finding."""

from __future__ import annotations

import hashlib
import json
import math
import re
import threading
from dataclasses import dataclass

from dlconform.cases.codec import encode
from dlconform.engine.levels import assess
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.repro.assemble import assemble
from dlconform.repro.definitions import Unquotable
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Rule
from dlconform.scenario.exits import Status
from dlconform.scenario.faults import Fault
from dlconform.scenario.steps import CandidateCause, Step, StepKind
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import BOTH, Event, Finding
from dlconform_reports.terminal import printable

_STDERR_CHARACTERS = 6000
#: In Python 3.11, `ast.parse` raises SystemError if another thread enters it meanwhile.
_PARSING = threading.Lock()


@dataclass(frozen=True)
class UnattributedFinding:
    """A finding, with what is needed to trace it to its cause."""

    finding: Finding
    fault: Fault
    candidates: tuple[CandidateCause, ...] = ()


def finding_id(test: TestSpec, kind: str) -> str:
    """Compute an id. It never depends on the case, so it is the same under every seed."""
    parts = [test.rule, test.producer, test.consumer, test.protocol, test.route, kind]
    parts += [] if test.device.is_host else [test.device.name]
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:10]


def finding_of(runner: CaseRunner, test: TestSpec, proof: CaseResult) -> UnattributedFinding:
    """Describe the fault that a recorded run of one case showed."""
    assert proof.fault is not None
    rule, id = RULES[test.rule], finding_id(test, proof.fault.kind)
    sole = test.frameworks[0] if len(set(test.frameworks)) == 1 else None
    assessment = assess(test, proof, runner.capabilities)
    expected, actual = _expected_and_actual(proof, runner.timeout)
    finding = Finding(
        id=id,
        owner=sole or proof.responsibility.owner or BOTH,
        summary=proof.fault.summary,
        case=json.loads(json.dumps(encode(proof.case))),
        repro=_script(rule, proof, _title(runner, test, proof, id), runner.timeout),
        verdict=assessment.verdict,
        kind=proof.fault.kind,
        input=str(proof.case),
        expected=expected,
        actual=actual,
        source=assessment.source,
        dispute=assessment.dispute,
        stderr=_scrub(proof.death.log) if proof.death else "",
        trace=[Event(**vars(event)) for event in proof.timeline],
    )
    return UnattributedFinding(finding, proof.fault, proof.responsibility.candidates)


def _expected_and_actual(proof: CaseResult, timeout: float) -> tuple[str, str]:
    if proof.death is None:
        return proof.expected, proof.actual
    last = proof.steps[-1] if proof.steps else Step(StepKind.SETUP)
    if proof.death.hung:
        return "a result or an exception", f"no answer for {timeout:g} s {_where(last)}"
    expected = "a normal exit" if last.kind is StepKind.EXIT else "a result or an exception"
    return expected, f"it {proof.death.how} {_where(last)}"


def _where(step: Step) -> str:
    if step.kind is StepKind.EXIT:
        return "as it exits"
    if step.kind is StepKind.DROP:
        return f"at `del {', '.join(step.targets)}`"
    code = step.code.partition("\n")[0]
    return f"in `{code if len(code) < 70 else code[:66] + '...'}`"


def _title(runner: CaseRunner, test: TestSpec, proof: CaseResult, id: str) -> str:
    assert proof.fault is not None
    names = dict.fromkeys(test.frameworks)
    versions = ", ".join(f"{name} {runner.capabilities[name].version}" for name in names)
    lines = [f"{versions}: {proof.fault.summary}.", f"Input: {proof.case}"]
    lines.append(f"Found by dlconform: {test.rule}, finding {id}")
    if proof.death and proof.death.out_of_memory:
        lines.append("TAKE CARE: this script takes memory without end.")
    if test.device.simulated:
        lines.append(
            "SIMULATED: seen on a simulated CUDA library, not on a GPU. To run this script there: "
            "dlconform simulate repro.py"
        )
    return printable("\n".join(lines))


def _script(rule: Rule, proof: CaseResult, title: str, timeout: float) -> str:
    alarm = math.ceil(timeout) if proof.status is Status.TIMEOUT else 0
    died = proof.death is not None
    try:
        with _PARSING:
            return assemble(
                proof.steps, title, died=died, alarm=alarm, debug_allocator=rule.debug_allocator
            )
    except Unquotable as error:
        return f"raise NotImplementedError({f'the adapter cannot be quoted: {error}'!r})\n"


def _scrub(log: str) -> str:
    """Remove what differs between runs and machines: paths, addresses, times and thread ids."""
    log = re.sub(r"(?<![\w.])/[^\s'\"(]*/(site-packages|lib|bin)/", "", log)
    log = re.sub(r"0x[0-9a-fA-F]{7,}", "0x...", log)
    log = re.sub(r"(?m)^([IWEF])\d{4} [\d:.]+ +\d+ ", r"\1 ", log)
    return log.strip()[-_STDERR_CHARACTERS:]
