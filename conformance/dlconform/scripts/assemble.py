"""Joins the traced steps of a case into a script that fails for as long as the fault is there."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any

from dlconform.scripts.tidy import preamble
from dlconform.scripts.wrapping import wrap

Step = dict[str, Any]

_EXPECT_SURVIVAL = (
    "faulthandler.enable()",
    'print("expected: the process runs to its end and exits with 0", flush=True)',
)
_DEBUG_ALLOCATOR = """\
if os.environ.get("PYTHONMALLOC") != "debug":  # It aborts when used without the GIL.
    os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONMALLOC": "debug"})"""


def assemble(
    steps: list[Step], title: str, *, died: bool, alarm: int = 0, debug_allocator: bool = False
) -> str:
    """`died` says that the process crashed or hung. `alarm` is how long a hang may last."""
    kept = _relevant(steps, died)
    lines = [line for step in kept for line in _lines(step, step is kept[-1] and not died)]
    if died:
        lines = [*_EXPECT_SURVIVAL, *lines, 'print("actual:   it ran to its end")']
    if alarm:
        lines.insert(0, f"signal.alarm({alarm})")
    if debug_allocator:
        lines.insert(0, _DEBUG_ALLOCATOR)
    body = "\n".join(lines)
    needs = [f"import {name}" for name in ("contextlib", "faulthandler", "os", "signal", "sys")]
    needs += (text for step in kept for text in step.get("needs", ()))
    heading = (f"# {line}" for part in title.splitlines() for line in textwrap.wrap(part, 96))
    return "\n".join([*heading, preamble(dict.fromkeys(needs), body), "", wrap(body), ""])


def _relevant(steps: list[Step], died: bool) -> list[Step]:
    """Leave out what only informed the rule, and the checks that passed."""
    actions = [step for step in steps if step["mode"] != "blame"]
    kept: list[Step] = []
    for step in actions:
        if step["mode"] == "refused":
            kept[-1] = {**kept[-1], "mode": "refusal"}
        elif step["mode"] not in ("observe", "check") or step is actions[-1]:
            kept.append(step)
    return kept


def _lines(step: Step, verdict: bool) -> Iterator[str]:
    mode, code, target = step["mode"], step.get("code", ""), step.get("target")
    statement = f"{target} = {code}" if target else code
    indented = textwrap.indent(statement, "    ")
    if mode == "drop":
        yield f"del {target}"
    elif mode == "tolerate":
        yield f"with contextlib.suppress(Exception):  # A refusal is fine.\n{indented}"
    elif mode == "assume":
        yield f"if {code} != {step['expected']}:"
        yield f"    sys.exit(print({'does not apply: ' + step['what']!r}))"
    elif mode in ("attempt", "refusal"):
        yield f"try:\n{indented}\nexcept Exception as error:"
        if mode == "attempt":
            yield '    sys.exit(print("refused, which is allowed:", error))'
        elif verdict:
            yield '    sys.exit(print(f"expected: no exception\\nactual:   {error!r}") or 1)'
            yield 'print("expected: no exception\\nactual:   no exception")'
        else:
            yield '    print("refused:", error)'
            yield 'else:\n    sys.exit(print("does not apply: it is accepted"))'
    elif mode == "check" and verdict:
        yield f"actual = {code}\nexpected = {step['expected']}"
        words = f"{step['words']}{{expected}}\\nactual:   {{actual}}"
        yield f'print({step["what"]!r}, f"expected: {words}", sep="\\n")'
        yield f"sys.exit(0 if {step['holds']} else 1)"
    else:
        yield statement
