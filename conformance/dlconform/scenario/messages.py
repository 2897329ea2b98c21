"""What a framework says, as a report can keep it."""

from __future__ import annotations

import re


def tidy(text: str, limit: int = 400) -> str:
    """One line that is the same in every run: no native stack, no addresses."""
    text = re.split(r"\nException raised from |\nStacktrace", text)[0]
    text = " ".join(re.sub(r"0x[0-9a-fA-F]{7,}", "0x...", text).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."
