"""The command line."""

from __future__ import annotations

import gc
from typing import Any


def main(**options: Any) -> None:
    """Run the command line."""
    from dlconform.cli.app import app
    from dlconform.cli.streams import guard_streams

    gc.set_threshold(20_000)  # At the usual 700, collecting takes a tenth of a supervisor's time.
    guard_streams()
    app(**options)
