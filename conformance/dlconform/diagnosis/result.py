"""The answer that `diagnose` gives, and how it is shown in a terminal and in a notebook."""

from __future__ import annotations

import ast
import html
import textwrap
from dataclasses import dataclass

from dlconform.adapter import DLPACK
from dlconform.arrays.layouts import ALIGNMENT, in_elements
from dlconform.diagnosis.model import NEED_NO_FIX, TITLES, ProtocolExport
from dlconform.scenario.text import tidy
from dlconform_reports.controls import printable
from dlconform_reports.wording import one_line

_COLUMNS = (
    "protocol",
    "dtype",
    "shape",
    "strides (elements)",
    "aligned",
    "flags",
    "device",
    "values",
)
_WIDTH = 100
_WITHOUT_A_FIX = {
    "shared": "none is needed",
    "accepted": "none was looked for, since there were no values to compare",
    "copied": "no way that was tried shares the memory",
}


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What an array exports, and with `to` what becomes of it there."""

    type_name: str
    exports: dict[str, ProtocolExport]
    to: str | None = None
    #: Source that defines `convert(x)` as the usual call, which `outcome` is about.
    call: str | None = None
    outcome: str | None = None
    #: The exception, how the process died, or how the result differs from the array.
    message: str = ""
    cause: str | None = None
    #: Source that defines `convert(x)`. It has been run on the array, with `fix_outcome`.
    fix: str | None = None
    fix_outcome: str | None = None
    notes: tuple[str, ...] = ()
    #: What a write to the result does, if it shares memory that must not be written to.
    write_hazard: str = ""
    #: For that case, source that defines `convert(x)` as a copy. It has been run on the array.
    fix_for_writing: str | None = None

    @property
    def needs_attention(self) -> bool:
        """Whether the call does less than share safely, or without `to` an export is broken."""
        if self.to is None:
            return any(
                e.status == "crashed" or e.has_values is False for e in self.exports.values()
            )
        return self.outcome not in NEED_NO_FIX or bool(self.write_hazard)

    def __repr__(self) -> str:
        lines = [self._title, ""]
        for label, text in self._facts():
            start = f"{label + ':':<8}"
            lines += textwrap.wrap(
                text,
                _WIDTH,
                initial_indent=start,
                subsequent_indent=" " * 8,
                break_long_words=False,
            )
        if code := self.fix or self.fix_for_writing:
            lines += "", textwrap.indent(code.rstrip(), "    ")
        if self.to:
            lines.append("")
        lines += _aligned([*self.exports.values()])
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        facts = "".join(f"<p><b>{label}:</b> {_escaped(text)}</p>" for label, text in self._facts())
        code = self.fix or self.fix_for_writing
        fix = f"<pre><code>{_escaped(code)}</code></pre>" if code else ""
        head = "".join(f'<th style="text-align:left">{name}</th>' for name in _COLUMNS)
        rows = "".join(_html_row(_row(each)) for each in self.exports.values())
        table = f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
        # The classes keep MathJax from reading a message with two dollar signs as a formula.
        start = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{start}<p><strong>{_escaped(self._title)}</strong></p>{facts}{fix}{table}</div>"

    @property
    def _title(self) -> str:
        return f"{self.type_name} to {self.to}: {self.outcome}" if self.to else self.type_name

    def _facts(self) -> list[tuple[str, str]]:
        facts = [
            ("Call", _returned_by(self.call) if self.call else ""),
            ("Result", "" if self.message in (self.cause or "") else self.message),
            ("Cause", self.cause or ""),
            *(("Note", note) for note in self.notes),
            ("Fix", self._about_the_fix()),
        ]
        return [(label, text) for label, text in facts if text]

    def _about_the_fix(self) -> str:
        if self.to is None:
            return ""
        if self.write_hazard:
            copy = " If you must, use this copy, which was run and checked."
            return f"never write to the result.{copy if self.fix_for_writing else ''}"
        if self.fix is None:
            return _WITHOUT_A_FIX.get(self.outcome or "", "no way that was tried keeps the values")
        if self.fix == self.call:
            return "no way that was tried shares the memory, so keep the call as it is"
        if self.fix_outcome == "copied":
            return "this was run and checked. It copies, since no way that was tried shares."
        if self.fix_outcome == "shared":
            return "this was run and checked. It shares the memory."
        return "this was run and checked."


def _returned_by(source: str) -> str:
    """Give the expression that `convert` returns, if that is all that it does."""
    match ast.parse(source).body[-1]:
        case ast.FunctionDef(body=[ast.Return(value=ast.expr() as value)]):
            return ast.get_source_segment(source, value) or ""
    return ""


def _row(export: ProtocolExport, *, whole: bool = True) -> tuple[str, ...]:
    """Give the cells of one protocol. If there are two, the second spans the other columns.

    Unless it is `whole`, it leaves out how the values differ.
    """
    title = TITLES[export.protocol]
    if not export.exported:
        return title, f"{export.status}: {export.message}" if export.message else "not offered"
    if export.protocol == DLPACK:
        title = f"DLPack {export.version}" if export.capsule_version else f"{title} (gives legacy)"
    elif export.version not in ("", "legacy"):
        title = f"{title} {export.version}"
    flags = [{True: "read-only", False: "writable", None: "none"}[export.read_only]]
    if export.copied:
        flags.append("a copy")
    if export.byte_offset:
        flags.append(f"offset {export.byte_offset}")
    right = "right (sampled)" if export.sampled else "right"
    values = {
        True: right,
        False: f"WRONG: {export.message}" if whole else "WRONG",
        None: "not checked",
    }
    return (
        title,
        tidy(export.dtype, 30),
        str(export.shape),
        str(in_elements(export.strides, export.itemsize)),
        _alignment(export),
        ", ".join(flags),
        export.device,
        values[export.has_values],
    )


def _alignment(export: ProtocolExport) -> str:
    if not export.address:
        return "NULL"
    past = export.address % ALIGNMENT
    return f"{export.alignment} (64n+{past})" if past else str(export.alignment)


def _aligned(exports: list[ProtocolExport]) -> list[str]:
    rows = [[*map(one_line, row)] for row in (_COLUMNS, *(_row(e, whole=False) for e in exports))]
    differences = ["", *(e.message if e.has_values is False else "" for e in exports)]
    widths = [
        max(len(row[i]) for row in rows if i < len(row) - 1) for i in range(len(_COLUMNS) - 1)
    ]
    lines = []
    for (*cells, last), difference in zip(rows, differences, strict=True):
        start = "".join(cell.ljust(width + 2) for cell, width in zip(cells, widths, strict=False))
        indent = " " * (widths[0] + 2)
        if len(cells) > 1:  # How the values differ goes on a line of its own.
            lines.append(start + last)
            start, last = indent, one_line(difference)
        lines += textwrap.wrap(last, _WIDTH, initial_indent=start, subsequent_indent=indent)
    return lines


def _html_row(cells: tuple[str, ...]) -> str:
    spans = [1] * (len(cells) - 1) + [len(_COLUMNS) - len(cells) + 1]
    pairs = zip(cells, spans, strict=True)
    tags = (f'<td colspan="{n}" style="text-align:left">{_escaped(cell)}</td>' for cell, n in pairs)
    return f"<tr>{''.join(tags)}</tr>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))
