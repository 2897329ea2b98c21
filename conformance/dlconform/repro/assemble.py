"""Joins the recorded steps of a case into a script that fails for as long as the fault is there."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from dlconform.repro.definitions import Unquotable
from dlconform.repro.tidy import preamble
from dlconform.repro.wrapping import wrap
from dlconform.scenario.steps import Step, StepKind

_MODULES = ("concurrent.futures", "contextlib", "faulthandler", "os", "signal", "sys")
_EXPECT_SURVIVAL = (
    "faulthandler.enable()",
    'print("expected: the process runs to its end and exits with 0", flush=True)',
)
_DEBUG_ALLOCATOR = """\
if os.environ.get("PYTHONMALLOC") != "debug":  # It aborts when used without the GIL.
    os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONMALLOC": "debug"})"""


def assemble(
    steps: Sequence[Step], title: str, *, died: bool, alarm: int = 0, debug_allocator: bool = False
) -> str:
    """Write the script. `died` says that it crashed or hung, and `alarm` limits a hang."""
    if reason := next((step.unquotable for step in steps if step.unquotable), None):
        raise Unquotable(reason)
    kept = _relevant([step for step in steps if step.kind is not StepKind.EXIT])
    threads = dict.fromkeys(step.thread for step, _ in kept if step.thread)
    lines = [f"{name} = concurrent.futures.ThreadPoolExecutor(1)" for name in threads]
    for at, (step, refused) in enumerate(kept, 1):
        lines += _lines(step, refused, decides=at == len(kept) and not died)
    if died:
        lines = [*_EXPECT_SURVIVAL, *lines, 'print("actual:   it ran to its end")']
    if alarm:
        lines.insert(0, f"signal.alarm({alarm})")
    if debug_allocator:
        lines.insert(0, _DEBUG_ALLOCATOR)
    body = "\n".join(lines)
    needs = [f"import {name}" for name in _MODULES]
    needs += (text for step, _ in kept for text in step.needs)
    heading = (f"# {line}" for part in title.splitlines() for line in textwrap.wrap(part, 96))
    return "\n".join([*heading, preamble(dict.fromkeys(needs), body), "", wrap(body), ""])


def _relevant(steps: list[Step]) -> list[tuple[Step, bool]]:
    """Pair each step with whether it was refused, leaving out observations and passed checks."""
    kept: list[tuple[Step, bool]] = []
    for step in steps:
        if step.kind is StepKind.REFUSED:
            kept[-1] = kept[-1][0], True
        elif step.kind not in (StepKind.OBSERVE, StepKind.CHECK) or step is steps[-1]:
            kept.append((step, False))
    return kept


def _statement(step: Step) -> str:
    names = ", ".join(step.targets)
    code = f"{names} = {step.code}" if names else step.code
    code = f"del {names}" if step.kind is StepKind.DROP else code
    if not step.thread:
        return code
    body = textwrap.indent(f"global {names}\n{code}" if names else code, "    ")
    return f"def step():\n{body}\n{step.thread}.submit(step).result()"


def _lines(step: Step, refused: bool, decides: bool) -> Iterator[str]:
    """Print one step. The one that `decides` sets the script's exit status."""
    statement = _statement(step)
    indented = textwrap.indent(statement, "    ")
    if step.kind is StepKind.TOLERATE:
        yield f"with contextlib.suppress(Exception):  # A refusal is fine.\n{indented}"
    elif step.kind is StepKind.ASSUME:
        yield f"if {step.code} != {step.expected}:"
        yield f"    sys.exit(print({'does not apply: ' + step.label!r}))"
    elif step.kind is StepKind.ATTEMPT:
        yield f"try:\n{indented}\nexcept Exception as error:"
        if not refused:
            yield '    sys.exit(print("refused, which is allowed:", error))'
        elif decides:
            yield '    sys.exit(print(f"expected: no exception\\nactual:   {error!r}") or 1)'
            yield 'print("expected: no exception\\nactual:   no exception")'
        else:
            yield '    print("refused:", error)'
            yield 'else:\n    sys.exit(print("does not apply: it is accepted"))'
    elif step.kind is StepKind.CHECK and decides:
        yield f"actual = {step.code}\nexpected = {step.expected}"
        words = f"{step.words}{{expected!r}}\\nactual:   {{actual!r}}"
        yield f'print({step.label!r}, f"expected: {words}", sep="\\n")'
        yield f"sys.exit(0 if {step.comparison} else 1)"
    else:
        yield statement
