"""Standard streams whose failure costs neither the run nor its exit status."""

from __future__ import annotations

import io
import sys
from typing import Any

from dlconform_reports.errors import BadInput


class _Stream(io.FileIO):
    """Discards what it cannot write. Only the first loss of standard output is an error."""

    lost = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.lost else super().write(data)
        except OSError as error:
            self.lost = True
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                raise BadInput(f"cannot write to standard output: {error.strerror}") from None
            return len(data)


def guard_streams() -> None:
    """Let a command finish when its reader has gone, as `head` does."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is not None and stream is getattr(sys, f"__{name}__"):
            buffer = io.BufferedWriter(_Stream(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, text)
