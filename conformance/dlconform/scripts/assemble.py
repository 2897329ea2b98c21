"""Joins the traced steps of a case into a script that fails for as long as the fault is there."""

from __future__ import annotations

import io
import re
import sys
import textwrap
import tokenize
from collections.abc import Iterator
from typing import Any

Step = dict[str, Any]

WIDTH = 100

_DEBUG_ALLOCATOR = """\
if os.environ.get("PYTHONMALLOC") != "debug":  # It aborts when used without the GIL.
    os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONMALLOC": "debug"})"""


def assemble(
    steps: list[Step], title: str, *, died: bool, alarm: int = 0, debug_allocator: bool = False
) -> str:
    """`died` says that the process crashed or hung. `alarm` is how long a hang may last."""
    kept = _relevant(steps, died)
    needs = dict.fromkeys(text for step in kept for text in step.get("needs", ()))
    body = [line for step in kept for line in _lines(step, step is kept[-1] and not died)]
    if died:
        body = [
            'print("expected: the process runs to its end and exits with 0", flush=True)',
            *body,
        ]
        body.append('print("actual:   it ran to its end")')
        needs["import faulthandler"] = None
        body.insert(0, "faulthandler.enable()")
    if alarm:
        needs["import signal"] = None
        body.insert(0, f"signal.alarm({alarm})")
    if debug_allocator:
        needs["import os"] = None
        body.insert(0, _DEBUG_ALLOCATOR)
    text = "\n".join(body)
    needs |= {f"import {name}": None for name in ("sys", "contextlib") if f"{name}." in text}
    imports = sorted((n for n in needs if n.startswith(("import ", "from "))), key=_import_order)
    definitions = [text.replace("\n\n", "\n") for text in needs if text not in imports]
    heading = "\n".join(
        f"# {line}" for part in title.splitlines() for line in textwrap.wrap(part, 96)
    )
    code = "\n\n".join(["\n".join(imports), *definitions, text])
    return (
        heading + "\n" + "".join(f"{part}\n" for line in code.split("\n") for part in _wrap(line))
    )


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


def _import_order(line: str) -> tuple[bool, bool, str]:
    package = re.split(r"[ .]", line)[1]
    return package not in sys.stdlib_module_names, line.startswith("from "), line


def _wrap(line: str) -> list[str]:
    """Break a long line after commas that lie inside brackets."""
    if len(line) <= WIDTH:
        return [line]
    breaks: list[tuple[int, int]] = []
    depth = 0
    try:
        for token in tokenize.generate_tokens(io.StringIO(line).readline):
            kind = tokenize.tok_name[token.type]
            if kind == "FSTRING_START":
                break
            if kind == "OP":
                depth += (token.string in "([{") - (token.string in ")]}")
                if token.string == "," and depth:
                    breaks.append((token.end[1], depth))
    except tokenize.TokenError:  # The first line of a docstring.
        return [line]
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    parts, start = [], 0
    while len(line) - start + len(indent) * bool(parts) > WIDTH:
        room = start + WIDTH - len(indent)
        options = [(end > room - 30, -depth, end) for end, depth in breaks if start < end <= room]
        if not options:
            break
        end = max(options)[2]
        parts.append(line[start:end])
        start = end
    first, *rest = *parts, line[start:]
    return [first, *(indent + part.lstrip() for part in rest)]
