"""Live progress on standard error."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from dlconform.engine.session import Listener
from dlconform_reports.controls import printable
from dlconform_reports.terminal import console, plain

#: Seconds between lines in a log, where nothing can be redrawn.
LOG_INTERVAL = 10


@contextmanager
def progress() -> Iterator[Listener]:
    """Show how far a run has come: live in a terminal, and line by line in a log."""
    screen = console(stderr=True)
    if not screen.is_interactive:
        last = -float("inf")

        def log(doing: str, done: int, total: int) -> None:
            nonlocal last
            if time.monotonic() - last >= LOG_INTERVAL:
                last = time.monotonic()
                screen.print(plain(f"[{done}/{total}] {doing}" if total else doing))

        yield log
        return
    label = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    columns = TimeElapsedColumn(), BarColumn(20), MofNCompleteColumn(), label
    with Progress(*columns, console=screen, transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda doing, done, total: bar.update(
            task, description=printable(doing), completed=done, total=total or None
        )
