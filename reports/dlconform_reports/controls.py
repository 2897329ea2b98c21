"""Makes text safe to print. It imports nothing that takes time."""

from __future__ import annotations

import re

_CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Spell out the control characters in text from a framework or a file."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
