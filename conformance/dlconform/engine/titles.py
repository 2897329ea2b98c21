"""Writes a finding's title, which names the call, the input and the result."""

from __future__ import annotations

import signal
from collections import defaultdict
from dataclasses import replace

from dlconform.adapter import ARRAY_METHOD, BUFFER, DLPACK, INTERFACE
from dlconform.cases.model import IMPLIED, PLAIN_DTYPE, Case, Native, Tensor, Variation
from dlconform.engine.evidence import Evidence
from dlconform.engine.kinds import CapabilitiesByName, kind_of
from dlconform.engine.proof import Proof, Recurrence
from dlconform.engine.runner import CaseResult
from dlconform.engine.scripts import Script
from dlconform.rules.catalogue import RULES
from dlconform.rules.promises import KEYWORDS
from dlconform.scenario.faults import WRONG_DTYPE, WRONG_SHAPE, WRONG_VALUES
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
    "high-rank": "",
}
_HAS = {
    "negative-strides": "a negative stride",
    "byte-offset": "a `byte_offset`",
    "null-strides": "NULL strides",
    "size-one-strides": "an axis of length 1",
    "padded": "strides that are no multiple of the item size",
}
_ONLY = {DLPACK: "__dlpack__", INTERFACE: "__array_interface__", ARRAY_METHOD: "__array__"}
_MANY_AXES = 8
#: These say only that something is wrong, so a title adds what was found.
_VAGUE = {each.summary for each in (WRONG_VALUES, WRONG_SHAPE, WRONG_DTYPE)}
#: A value that is printed longer than this would crowd a title.
_LONGEST_VALUE = 32
_SIGNALS = {signal.SIGABRT: "aborts", signal.SIGSEGV: "segfaults", signal.SIGBUS: "segfaults"}


def title_of(
    test: TestSpec,
    capabilities: CapabilitiesByName,
    shown: Proof,
    evidence: Evidence,
    script: Script | None = None,
) -> str:
    """Name the fault that a proof shows, in the words of the library and as its script has it."""
    proof = shown.result
    if script is not None and not script.has_the_steps:
        proof = replace(proof, steps=[])
    assert proof.fault is not None
    call, noun, names = _call(test, capabilities, script)
    case = proof.case
    if case.dtype == PLAIN_DTYPE:  # Shrinking has shown that it needs no other.
        evidence = replace(evidence, needs=tuple(n for n in evidence.needs if n[0] != "dtype"))
    # A death has no operation of its own, so the options must say what was done.
    options = map(str, case.options.values())
    named = [proof.fault.operation, *(o for o in options if proof.death or o in names.makers)]
    named += (str(case.options.get(name, value)) for name, value in evidence.needs)
    methods = [each for each in dict.fromkeys(named) if each in names.code]
    maker = next((f"`{names.code[each]}`" for each in methods if each in names.makers), "")
    if made := next((names.classes[each] for each in methods if each in names.classes), ""):
        noun = noun.replace(f"`{names.array}`", f"`{made}`")
        if RULES[test.rule].side == "export" and call.startswith(f"{names.array}."):
            call = made + call.removeprefix(names.array)
    given = _input(test, capabilities, case, maker, noun, names, evidence)
    later_steps = [f"then `{names.code[m]}`" for m in methods if m not in names.makers]
    if (operation := proof.fault.operation) in names.makers and operation not in methods:
        given += f" ({operation.replace('_', ' ')})"  # Its code is too long for a title.
    if proof.death and given == _with_article(noun) and not later_steps:
        given += f", under {test.rule}"  # Only the rule can say what is special.
    if needed := [c for c in shown.conditions if c != RULES[test.rule].execution.condition]:
        given += f" ({', '.join(needed)})"
    keywords = _keywords(case)
    is_named = operation in (*methods, *names.makers, *(k.partition("=")[0] for k in keywords))
    result = _result(proof, is_named)
    keywords = [f"with `{each}`" for each in keywords if each not in result]
    given = ", ".join(filter(None, [given, *keywords, *later_steps, _history(test, shown, script)]))
    if proof.death is None:
        return f"`{call}` of {given}: {result}"
    verb, later = _verb(proof.death), _later_place(call, names, proof)
    if later is None:
        return f"`{call}` {verb or 'kills the process'} on {given}"
    return f"`{call}` of {given}: the process {verb or 'dies'} {later}".rstrip()


def _keywords(case: Case) -> list[str]:
    """List the keywords that the case has chosen for the call."""
    chosen = ((name, case.options.get(name)) for name in ("copy", "stream"))
    own = (f"{name}={value}" for name, value in chosen if isinstance(value, int))
    return [*own, *case.options.get(KEYWORDS, ())]


def _history(test: TestSpec, proof: Proof, script: Script | None) -> str:
    """Say what must have happened in the process before, if anything."""
    if proof.recurrence is Recurrence.AFTER_REPEATS:
        return f"after {proof.history[0].times:,} such calls"
    match proof.history:
        case [one] if _is_same_call(one.test, test) and one.case.dtype != proof.result.case.dtype:
            return f"after the same call on {_with_article(one.case.dtype)} one"
        case [_, *_]:
            return "after other exchanges in the same process"
    return "after a call on a plain one" if script and script.needs_control else ""


def _is_same_call(*tests: TestSpec) -> bool:
    return len({(t.producer, t.consumer, t.import_route or t.export_route) for t in tests}) == 1


def _result(proof: CaseResult, names_the_operation: bool) -> str:
    """Say what went wrong. Where the fault says only that something is, add what the run saw."""
    fault, mismatch = proof.fault, proof.mismatch
    assert fault is not None
    is_told_apart = f"({fault.operation})" in fault.summary and not names_the_operation
    result = fault.summary if is_told_apart else fault.plain or fault.summary
    if result not in _VAGUE or mismatch is None or mismatch.counts:
        return result
    wanted, found = mismatch.wanted, mismatch.found
    if result == WRONG_SHAPE.summary and mismatch.label == "shape":
        is_flat = len(proof.case.shape) > 1 and found == str((proof.case.size,))
        return f"{'its axes are flattened' if is_flat else result}: {wanted} arrives as {found}"
    pairs = zip(*mismatch.elements, strict=False)
    wanted, found = next((pair for pair in pairs if pair[0] != pair[1]), (wanted, found))
    is_short = max(len(wanted), len(found)) <= _LONGEST_VALUE
    change = "the bytes {} arrive as {}" if mismatch.label == "bytes" else "{} arrives as {}"
    return f"{result}: {change.format(wanted, found)}" if is_short else result


def _later_place(call: str, names: Names, proof: CaseResult) -> str | None:
    """Say where the process died if that was after the call, as far as a reader can follow it."""
    if not (proof.steps and proof.death and proof.death.located):
        return None
    last, (_, method) = proof.steps[-1], proof.responsibility.operation or ("", "")
    if method:
        return f"in `{names.code[method]}`" if method in names.code else "when the result is used"
    if last.kind is StepKind.ATTEMPT or call.rpartition(".")[2] in last.code:
        return None
    return {StepKind.EXIT: "as it exits", StepKind.DROP: "when it is deleted"}.get(last.kind, "")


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


def _call(
    test: TestSpec, capabilities: CapabilitiesByName, script: Script | None
) -> tuple[str, str, Names]:
    """Return the call under test, a noun for what it is given, and the names of its library."""
    rule = RULES[test.rule]
    if call := kind_of(test, capabilities).own_call(test):
        return call, "array", Names()
    exports = rule.side == "export"
    side, route = ("export", test.export_route) if exports else ("import", test.import_route)
    name = test.producer if exports else test.consumer
    if test.via:  # The one in the middle is on trial, by its usual route.
        name = test.via
        route = next((each.name for each in capabilities[name].routes_for(side, test.protocol)), "")
    names = capabilities[name].names
    call = names.calls.get(f"{side} {route}", f"{name} {route}")
    if rule.side == "import" and test.protocol == BUFFER:
        return call, "buffer", names
    if rule.side != "pair":
        # Such a call may well be right with the arrays that people usually give it.
        way = capabilities[name].route(side, test.protocol, route)
        is_hidden = way is not None and way.form == "any-object" and test.protocol in _ONLY
        is_hidden = is_hidden and (script is None or _ONLY[test.protocol] in script.code)
        return call, f"`{_ONLY[test.protocol]}`-only array" if is_hidden else "array", names
    made = capabilities[test.producer].names
    noun = f"`{made.array}`" if made.array else f"array of {test.producer}"
    return call, noun, replace(made, code=made.code | names.code)


def _input(
    test: TestSpec,
    capabilities: CapabilitiesByName,
    case: Case,
    maker: str,
    noun: str,
    names: Names,
    evidence: Evidence,
) -> str:
    """Describe the array. `maker` is the library's code for it, if that is what sets it apart.

    The evidence says which features matter, and the script's own `case` gives their values.
    """
    rule, needs = RULES[test.rule], dict(evidence.needs)
    if isinstance(case, Variation):
        return f"`{case}`"
    if rule.given_instead:
        return rule.given_instead
    features = case.traits & evidence.case.traits or (evidence.case.traits and case.traits)
    traits = sorted(features - {IMPLIED.get(trait) for trait in features} - {"large"})
    words = [_ADJECTIVES.get(trait, trait) for trait in traits if trait not in _HAS]
    words += ["large"] if "size" in needs or rule.cases == "large" else []
    if rule.cases == "frozen":
        words.append("immutable" if capabilities[test.producer].immutable else "read-only")
    elif case.read_only and evidence.case.read_only and "read-only" not in rule.given:
        words.append("read-only")
    is_about_dtype = "dtype" in needs or rule.area == "dtype" or rule.cases == "every-dtype"
    words += [case.dtype] if case.dtype != PLAIN_DTYPE and is_about_dtype else []
    after = [f"with {_HAS[trait]}" for trait in traits if trait in _HAS]
    if isinstance(case, Tensor) and ("strides" in needs or "size-one-strides" in traits):
        after.append(f"{'and' if after else 'with'} strides {case.steps} elements")
    is_compact = rule.area == "layout" and not (any(words) or after or maker or rule.given)
    if len(case.shape) > (1 if is_compact else _MANY_AXES):
        after.append(f"with {len(case.shape)} axes")
    if isinstance(case, Native) and case.source:
        maker = maker or f"`{names.code.get(case.source, case.source)}`"
    after += [f"from {maker}"] if maker else []
    if case.legacy and "capsule" in needs:
        after.append("with no `max_version`" if rule.side == "export" else "in a legacy capsule")
    if case.other_thread and evidence.case.other_thread:
        after.append(f"that is {case.other_thread} on another thread")
    after.append(rule.given.format_map(defaultdict(str, case.options)))
    return _with_article(" ".join(filter(None, [*words, noun, *after])))


def _with_article(text: str) -> str:
    word = text.lstrip("`_")
    return f"{'an' if word[0] in 'aeiou' and word[:4] != 'uint' else 'a'} {text}"
