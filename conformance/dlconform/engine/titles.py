"""Writes a finding's title, which names the call, the input and the result."""

from __future__ import annotations

import signal
from collections.abc import Iterator

from dlconform.cases.model import ARGUMENT, IMPLIED, PLAIN_DTYPE, Case, Native, Variation
from dlconform.engine.evidence import Evidence
from dlconform.engine.kinds import CapabilitiesByName
from dlconform.engine.runner import CaseResult
from dlconform.rules.catalogue import RULES
from dlconform.scenario.naming import Names
from dlconform.scenario.steps import Step, StepKind
from dlconform.system.death import Died
from dlconform.workers.specs import TestSpec

_ADJECTIVES = {
    "permuted": "transposed",
    "stepped": "strided",
    "zero-dim": "zero-dimensional",
    "offset": "sliced",
    "made": "",
}
_HAS = {
    "negative-strides": "a negative stride",
    "byte-offset": "a `byte_offset`",
    "null-strides": "NULL strides",
    "size-one-strides": "an odd stride on an axis of length 1",
    "padded": "strides that are no multiple of the item size",
    "high-rank": "very many axes",
}
_SIGNALS = {signal.SIGABRT: "aborts", signal.SIGSEGV: "segfaults", signal.SIGBUS: "segfaults"}


def title_of(
    test: TestSpec, capabilities: CapabilitiesByName, proof: CaseResult, evidence: Evidence
) -> str:
    """Name the fault that `proof` shows, in the words of the library."""
    assert proof.fault is not None
    call, array, names = _call(test, capabilities)
    # A death has no summary, so the options must say what was done.
    options = [*evidence.case.options] if proof.death else [name for name, _ in evidence.needs]
    code = names.code.get(proof.fault.operation)
    given = ", with ".join(
        [_input(test, array, names, evidence), *_options(evidence.case, options, names, code)]
    )
    if proof.death is None:
        return f"`{call}` of {given}: {proof.fault.plain if code else proof.fault.summary}"
    last = proof.steps[-1] if proof.steps and proof.death.located else None
    if last is None or last.kind is StepKind.ATTEMPT:
        return f"`{call}` {_verb(proof.death) or 'kills the process'} on {given}"
    return f"`{call}` of {given}: the process {_verb(proof.death) or 'dies'} {place_of(last)}"


def place_of(step: Step) -> str:
    """Say where a process was, in words that can follow "it died"."""
    if step.kind is StepKind.EXIT:
        return "as it exits"
    if step.kind is StepKind.DROP:
        return f"at `del {', '.join(step.targets)}`"
    code = step.code.partition("\n")[0]
    return f"in `{code if len(code) < 70 else code[:66] + '...'}`"


def _verb(death: Died) -> str:
    if death.hung or death.out_of_memory:
        return "hangs" if death.hung else "runs out of memory"
    return next((verb for number, verb in _SIGNALS.items() if number == death.signal), "")


def _call(test: TestSpec, capabilities: CapabilitiesByName) -> tuple[str, str, Names]:
    """Return the call under test, a noun for what it is given, and the names of its library."""
    rule = RULES[test.rule]
    if rule.is_about_function:
        return test.frameworks[-1], "array", Names()
    exports = rule.side == "export"
    side, route = ("export", test.export_route) if exports else ("import", test.import_route)
    name = test.producer if exports else test.consumer
    names = capabilities[name].names
    call = names.calls.get(f"{side} {route}", f"{name} {route}")
    if rule.side != "pair":
        return call, "array", names
    made = capabilities[test.producer].names
    noun = f"`{made.array}`" if made.array else f"array of {test.producer}"
    return call, noun, Names(code=made.code | names.code)


def _input(test: TestSpec, noun: str, names: Names, evidence: Evidence) -> str:
    case, needs = evidence.case, dict(evidence.needs)
    if isinstance(case, Variation):
        return f"`{case}`"
    traits = sorted(case.traits - {IMPLIED.get(trait) for trait in case.traits} - {"large"})
    words = [_ADJECTIVES.get(trait, trait) for trait in traits if trait not in _HAS]
    words += ["large"] if "size" in needs or RULES[test.rule].cases == "large" else []
    words += ["read-only"] if case.read_only else []
    is_about_dtype = "dtype" in needs or RULES[test.rule].area == "dtype"
    words += [case.dtype] if case.dtype != PLAIN_DTYPE and is_about_dtype else []
    after = [f"with {_HAS[trait]}" for trait in traits if trait in _HAS]
    if isinstance(case, Native) and case.source:
        after.append(f"from `{names.code.get(case.source, case.source)}`")
    after += ["in a legacy capsule"] if case.legacy and "capsule" in needs else []
    after += [f"that is {case.other_thread} on another thread"] if case.other_thread else []
    text = " ".join([*words, noun, *after])
    return f"{'an' if text[0] in 'aeiou' and text[:4] != 'uint' else 'a'} {text}"


def _options(case: Case, wanted: list[str], names: Names, code: str | None) -> Iterator[str]:
    """Word the options that matter. One that names a method of the adapter is given as code."""
    if code:
        yield f"`{code}`"
    for name, value in case.options.items():
        if name in wanted and name != ARGUMENT and value is not None:
            own = names.code.get(str(value))
            if not own or own != code:
                yield f"`{own}`" if own else f"{name} {value}"
