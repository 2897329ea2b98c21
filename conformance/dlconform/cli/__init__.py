"""The command line."""

from __future__ import annotations

from typing import Any


def main(**options: Any) -> None:
    from dlconform.cli.app import app

    app(**options)
