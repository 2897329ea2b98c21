"""Breaks the long lines of a script."""

from __future__ import annotations

import io
import tokenize

WIDTH = 100


def wrap(code: str) -> str:
    """Break the lines of a script that are too long."""
    return "\n".join(part for line in code.split("\n") for part in _wrap_line(line))


def _wrap_line(line: str) -> list[str]:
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
    parts: list[str] = []
    start = 0
    while len(line) - start + (len(indent) if parts else 0) > WIDTH:
        room = start + WIDTH - len(indent)
        options = [(end > room - 30, -depth, end) for end, depth in breaks if start < end <= room]
        if not options:
            break
        end = max(options)[2]
        parts.append(line[start:end])
        start = end
    first, *rest = *parts, line[start:]
    return [first, *(indent + part.lstrip() for part in rest)]
