"""The command line."""

from __future__ import annotations

from typing import Any


def main(**options: Any) -> None:
    """Run the command line."""
    from dlconform.cli.app import app
    from dlconform.cli.streams import guard_streams

    guard_streams()
    app(**options)
