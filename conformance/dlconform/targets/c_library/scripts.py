"""Writes the C program that shows a finding of a C library."""

from __future__ import annotations

import re
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dlconform.cases.model import Case, Tensor, as_tensor
from dlconform.expressions import evaluate
from dlconform.protocols.dlpack import VERSION
from dlconform.rules.catalogue import RULES
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.values import counting
from dlconform.targets.c_library.routes import ways_of
from dlconform.targets.c_library.symbols import ADOPTS, CREATE, EXPORTS, is_legacy
from dlconform.workers.specs import TestSpec

if TYPE_CHECKING:
    from jinja2 import Environment

#: The values in a tensor's memory repeat after so many, which is a prime that every dtype holds.
_PERIOD = 127
_C_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t"}
#: This finds the name that a paragraph of `templates/support.c` defines, if it can be left out.
_DEFINED = re.compile(r"^(?:static|extern) [^(;=]*?(\w+)[(;]", re.MULTILINE)


def check_of(rule: str) -> str:
    """Name the macro in `templates/checks.c` that tests a rule, if there is one."""
    return bare.check if (bare := RULES[rule].bare) else ""


def c_program(
    runs: Sequence[tuple[TestSpec, Case, int]],
    capabilities: Mapping[str, Capabilities],
    library: str,
    title: str,
    *,
    kind: str,
    died: bool,
    alarm: int = 0,
) -> str:
    """Write a program that runs each case so many times. The last shows the fault of this `kind`.

    `died` says that it crashed or hung, and `alarm` limits a hang to so many seconds.
    """
    *earlier, last = (run for run in runs if check_of(run[0].rule))
    named = [(f"before_{n}", run, "") for n, run in enumerate(earlier, 1)] + [("check", last, kind)]
    functions, support = [], list[str]()
    for name, (test, case, times), fault in named:
        values = _hook_values(test, capabilities)
        layout = _layout(case, sparse=check_of(test.rule) == "reads_large")
        values |= {"name": name, "macro": check_of(test.rule), "repeated": times > 1, "kind": fault}
        text = _render("checks.c", **values, **layout, case=case).strip()
        functions.append(re.sub(r"\n+", "\n", text).replace("\n}\n", "\n}\n\n"))
        support += _render("support.c", **values).strip().split("\n\n")
    calls = [(name, run[2]) for name, run, _ in named]
    main = _render("main.c", calls=calls, died=died, alarm=alarm)
    body = "\n\n".join([*functions, main])
    heading = _heading(title, library, threads="pthread_" in body)
    return "\n\n".join([heading, *_reached(list(dict.fromkeys(support)), body), body]) + "\n"


@cache
def _templates() -> Environment:
    import jinja2  # Every run loads this module, and few write a program in C.

    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        line_statement_prefix="%%",
        undefined=jinja2.StrictUndefined,
    )


def _render(template: str, /, **values: Any) -> str:
    return _templates().get_template(template).render(values, managed=_struct, listed=_listed)


def _struct(hook: str) -> str:
    return "DLManagedTensor" if is_legacy(hook) else "DLManagedTensorVersioned"


def _listed(items: Sequence[object]) -> str:
    """Write an initialiser. C has no empty one."""
    text = ", ".join(map(str, items)) or "0"
    if len(text) <= 56:
        return f"{{{text}}}"
    lines = textwrap.fill(text, 100, initial_indent=" " * 8, subsequent_indent=" " * 8)
    return f"{{\n{lines}\n    }}"


def _hook_values(test: TestSpec, capabilities: Mapping[str, Capabilities]) -> dict[str, Any]:
    """Name the hook that each step of the test calls."""
    ways, hooks = ways_of(test, capabilities), capabilities[test.frameworks[0]].hooks
    adopt, export = (next((h for h in kind if h in hooks), "") for kind in (ADOPTS, EXPORTS))
    return {
        "way_in": ways[-1].hook if test.import_route else "",
        "way_out": ways[0].hook if test.export_route else export,
        "maker": CREATE if CREATE in hooks else adopt,
        "reader": ways[-1].reader,
        "described": ways[-1].described,
        "exports": [hook for hook in EXPORTS if hook in hooks],
        "adopts": [hook for hook in ADOPTS if hook in hooks],
    }


def _layout(case: Case, sparse: bool) -> dict[str, Any]:
    """Lay the tensor out as the reference does, in memory that ends at a guard page."""
    tensor: Tensor = as_tensor(case)
    itemsize = tensor.type.itemsize
    lead, after, start = tensor.placement()
    used = (lead + after) * itemsize
    c_type, values = _values(tensor, 7 if sparse else lead + after)
    return {
        "tensor": tensor,
        "used": used,
        "mapped": used + -(used + start) % 256,
        "data_at": lead * itemsize - tensor.byte_offset,
        "sparse": sparse,
        "c_type": c_type,
        "values": values[-len(values) // 7 :] if sparse else values,
        "usual_version": (1, 1) if "strides" in tensor.null and tensor.shape else VERSION,
    }


def _values(case: Case, count: int) -> tuple[str, list[str]]:
    """Spell the values that fill the memory: as numbers where C can, and else as their bits."""
    storage = case.type.storage
    if case.elements or storage == "float16":
        given = case.elements and case.type.decode(case.elements)
        array = given if case.elements else evaluate(counting(min(count, _PERIOD), storage))
        bits = 8 * min(case.type.itemsize, 8)
        return f"uint{bits}_t", [hex(each) for each in np.asarray(array).view(f"uint{bits}")]
    parts = evaluate(counting(min(count, _PERIOD), storage))
    parts = parts.view(parts.real.dtype)
    name = parts.dtype.name
    return _C_TYPES.get(name, f"{name}_t"), [str(int(each)) for each in parts]


def _heading(title: str, library: str, threads: bool) -> str:
    linking = [library, f"-Wl,-rpath,{Path(library).parent}", *(["-pthread"] if threads else [])]
    lines = [line for part in title.splitlines() for line in textwrap.wrap(part, 96)]
    lines += ["", f"    {shlex.join(['cc', 'repro.c', *linking, '-o', 'repro'])} && ./repro"]
    text = "\n".join(f" * {line}".rstrip() for line in "\n".join(lines).splitlines())
    # No name or version may end the comment, or upset a compiler that warns of a nested one.
    return "/*" + re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", text[2:]) + "\n */"


def _reached(paragraphs: list[str], body: str) -> list[str]:
    """Leave out the definitions that `body` does not need. Each follows those that it uses."""
    kept: list[str] = []
    for paragraph in reversed(paragraphs):
        code = re.sub(r'/\*.*?\*/|"[^"\n]*"', "", "\n".join([body, *kept]), flags=re.DOTALL)
        defined = _DEFINED.search(paragraph)
        if not defined or re.search(rf"\b{defined[1]}\b", code):
            kept.insert(0, paragraph)
    return kept
