"""Joins the recorded steps of a case into a script that fails for as long as the fault is there."""

from __future__ import annotations

import re
import string
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby

from dlconform.repro.definitions import Unquotable
from dlconform.repro.tidy import preamble
from dlconform.repro.wrapping import WIDTH, wrap
from dlconform.scenario.steps import Step, StepKind

_MODULES = ("concurrent.futures", "contextlib", "os", "signal", "sys")
#: The steps of an earlier case that may have left a trace. A check reads, and so may have.
_EFFECTS = set(StepKind) - {StepKind.OBSERVE, StepKind.REFUSED, StepKind.EXIT}
_DEBUG_ALLOCATOR = "# Python's debug allocator aborts when it is used without the GIL."
_WITH_VARIABLES = """\
if not variables.items() <= os.environ.items():  # They must be set before anything is imported.
    os.execve(sys.executable, sys.orig_argv, {**os.environ, **variables})"""
#: A name such as `tensor2`, which is neither an attribute nor in a string.
_NUMBERED = re.compile(r"(?<![\w.'\"])([a-z_]+)\d+\b(?!['\"])")


def assemble(
    steps: Sequence[Step],
    title: str,
    *,
    died: bool,
    alarm: int = 0,
    debug_allocator: bool = False,
    variables: Mapping[str, str] = {},
    history: Sequence[Sequence[Step]] = (),
    tries: int = 1,
) -> str:
    """Write the script of a case.

    `died` says that it crashed or hung, and `alarm` limits a hang to so many seconds. `history`
    has the steps of the cases that must run first, and `tries` is how often to run the case.
    The script starts itself again if its environment lacks the `variables`.
    """
    kept = relevant(steps)
    earlier = [[step for step in case if _may_leave_a_trace(step)] for case in history]
    every = [*chain(*earlier), *kept]
    if reason := next((step.unquotable for step in every if step.unquotable), None):
        raise Unquotable(reason)
    lines = []
    if debug_allocator:
        lines.append(_DEBUG_ALLOCATOR)
        variables = {"PYTHONMALLOC": "debug", **variables}
    if variables:
        lines.append(f"variables = {dict(variables)!r}\n{_WITH_VARIABLES}")
    if alarm:
        lines.append(f"signal.alarm({alarm})")
    if died:
        lines.append(f"print('expected: no {'hang' if alarm else 'crash'}', flush=True)")
    threads = dict.fromkeys(step.thread for step in every if step.thread)
    lines += (f"{name} = concurrent.futures.ThreadPoolExecutor(1)" for name in threads)
    for case in filter(None, earlier):
        lines.append(_suppressing("\n".join(map(_effect, case)), "This must happen first."))
    main = "\n".join(_case(kept, died, repeated=tries > 1))
    body = "\n".join([*lines, f"for _ in range({tries}):\n{_indent(main)}" if tries > 1 else main])
    needs = [f"import {name}" for name in _MODULES] + [text for s in every for text in s.needs]
    try:
        start = preamble(dict.fromkeys(needs), body)
    except SyntaxError as error:  # The worker that quoted the code may have a later Python.
        advice = "Run dlconform itself in the Python that --python names"
        raise Unquotable(f"this Python cannot read it ({error.msg}). {advice}") from error
    # A script with no functions is short enough to need no empty line.
    gap = [""] if "\n\n" in start else []
    targets = {name for step in every for name in step.targets}
    heading = (f"# {line}" for line in title.splitlines())
    body = wrap(_renumbered(body, targets, start))
    return "\n".join([*heading, *filter(None, [start]), *gap, body, ""])


def relevant(steps: Sequence[Step]) -> list[Step]:
    """Mark each step that raised, and leave out observations and the checks that passed."""
    steps = [step for step in steps if step.kind is not StepKind.EXIT]
    raised = [step.kind is StepKind.REFUSED for step in steps[1:]] + [False]
    quiet = (StepKind.OBSERVE, StepKind.CHECK)
    return [
        replace(step, raised=raises or step.raised)
        for step, raises in zip(steps, raised, strict=False)
        if step.kind is not StepKind.REFUSED
        and (raises or step.raised or step.kind not in quiet or step is steps[-1])
    ]


def _may_leave_a_trace(step: Step) -> bool:
    only_looks = step.kind in (StepKind.CHECK, StepKind.ASSUME) and "(" not in step.code
    return step.kind in _EFFECTS and not only_looks


def _renumbered(body: str, variables: set[str], start: str) -> str:
    """Call `tensor2` plain `tensor`, if the script has no other of that name."""

    names = set(re.findall(r"(?<![\w.])[a-z_]+\d*\b", f"{start}\n{body}"))
    namesakes = Counter(name.rstrip(string.digits) for name in names)

    def plain(found: re.Match[str]) -> str:
        return found[1] if found[0] in variables and namesakes[found[1]] == 1 else found[0]

    return _NUMBERED.sub(plain, body)


def _indent(code: str) -> str:
    return textwrap.indent(code, "    ")


def _suppressing(code: str, comment: str = "A refusal is fine.") -> str:
    return f"with contextlib.suppress(Exception):  # {comment}\n{_indent(code)}"


def _trying(steps: Sequence[Step]) -> str:
    code = "\n".join(map(_statement, steps))
    return f"try:\n{_indent(code)}\nexcept Exception as error:"


def _statement(step: Step) -> str:
    names = ", ".join(step.targets)
    code = f"{names} = {step.code}" if names else step.code
    code = f"del {names}" if step.kind is StepKind.DROP else code
    if not step.thread:
        return code
    body = _indent(f"global {names}\n{code}" if names else code)
    return f"def step():\n{body}\n{step.thread}.submit(step).result()"


def _effect(step: Step) -> str:
    return _suppressing(_statement(step)) if step.kind is StepKind.TOLERATE else _statement(step)


def _case(steps: list[Step], died: bool, repeated: bool) -> Iterator[str]:
    """Print the steps. Unless the process died, the last one sets the exit status."""
    *before, last = steps or [Step(StepKind.DO, "pass")]
    if last.raised and not died:
        yield from _leading_up(before)
        yield _trying([last if repeated else _unnamed(last)])
        yield "    print(f'expected: no exception\\nactual:   {error!r}')\n    raise SystemExit(1)"
    elif last.kind is StepKind.CHECK and not died:
        yield from _leading_up(before)
        yield from _verdict(last, repeated)
    elif last.kind is StepKind.ATTEMPT and not (before and _is_accepted(before[-1])):
        yield from _leading_up(before)
        yield _suppressing(_statement(last))
    else:
        yield from _leading_up(steps)


def _unnamed(step: Step) -> Step:
    return step if step.kind is StepKind.DROP else replace(step, targets=())


def _verdict(check: Step, repeated: bool) -> Iterator[str]:
    both = f"actual, expected = {check.code}, {check.expected}"
    yield both if len(both) <= WIDTH else f"actual = {check.code}\nexpected = {check.expected}"
    words = f"{check.words}{{expected!r}}\\nactual:   {{actual!r}}"
    report = f"print({check.label!r}, f'expected: {words}', sep='\\n')"
    if repeated:
        yield f"if not ({check.comparison}):\n    {report}\n    raise SystemExit(1)"
    else:
        yield f"{report}\nraise SystemExit(0 if {check.comparison} else 1)"


def _is_accepted(step: Step) -> bool:
    return step.kind is StepKind.ATTEMPT and not step.raised


def _leading_up(steps: Sequence[Step]) -> Iterator[str]:
    """Print steps that only lead up to the fault. Calls in a row that may refuse share a `try`."""
    for accepted, group in groupby(steps, _is_accepted):
        if accepted:
            yield _trying(list(group))
            yield "    raise SystemExit(print('refused, which is allowed:', error))"
        else:
            yield from map(_lone, group)


def _lone(step: Step) -> str:
    if step.kind is StepKind.ASSUME:
        truths = {"True": f"not {step.code}", "False": step.code}
        unmet = truths.get(step.expected, f"{step.code} != {step.expected}")
        return f"if {unmet}:\n    raise SystemExit(print({'does not apply: ' + step.label!r}))"
    if step.kind is StepKind.ATTEMPT:
        accepted = "else:\n    raise SystemExit(print('does not apply: it is accepted'))"
        return f"{_trying([_unnamed(step)])}\n    print('refused:', error)\n{accepted}"
    return _effect(step)
