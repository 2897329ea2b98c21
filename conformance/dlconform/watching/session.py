"""`watch`: starts and ends a watch. It loads NumPy and the rest only once the program has."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

from dlconform.plugins import PluginError
from dlconform.watching.diversion import Ending, divert, find
from dlconform.watching.results import Watched

if TYPE_CHECKING:
    from dlconform.watching.observer import Observer

#: Each entry point of this group names a module that defines subclasses of `Library`.
GROUP = "dlconform.watch"


@contextmanager
def watch(*, quiet: bool = False) -> Iterator[Watched]:
    """Note each line at which memory crosses between libraries, in all threads, and what harm came.

    The result has `crossings` and `hazards`, which are complete once the block has ended. They are
    then printed on standard error, unless `quiet`.
    """
    start(watched := Watched())
    process = os.getpid()
    try:
        yield watched
    finally:
        stop(watched)
        if not quiet and os.getpid() == process:
            print(watched, file=sys.stderr)


class _Process:
    """What all the watches of this process share."""

    def __init__(self) -> None:
        self.watches: list[Watched] = []
        self.observer: Observer | None = None
        self._is_loading = False
        self._modules = _describing_modules()
        # Unlike a finder, this adds no frame to an import and changes no module's loader.
        importer = find("importlib._bootstrap._find_and_load")
        self._undo: Callable[[], None] = divert(importer, self._on_import, outermost_only=False)

    def _on_import(self, args: Any, kwargs: Any = None) -> Ending:
        return self.catch_up

    def catch_up(self, _: object = None) -> None:
        """Listen to each library that has been imported since the last time."""
        if self.observer is None:
            if self._is_loading or not _is_imported("numpy") or not self.watches:
                return
            self._is_loading = True
            self.observer = self._load()
        for library in list(self.observer.pending):
            if _is_imported(library.module):
                with suppress(ValueError):  # Another thread has come first.
                    self.observer.pending.remove(library)
                    self.observer.listen(library)

    def _load(self) -> Observer:
        from dlconform.watching.library import Library
        from dlconform.watching.observer import Observer

        modules = map(importlib.import_module, self._modules)
        found = (each for module in modules for each in vars(module).values())
        kinds = (each for each in found if isinstance(each, type) and issubclass(each, Library))
        return Observer([each() for each in kinds if each is not Library], self.watches)

    def forget_routines(self) -> None:
        if self.observer:
            self.observer.tally.routines.clear()

    def close(self) -> None:
        self.watches.clear()
        self._undo()
        if self.observer:
            self.observer.stop()


_process: _Process | None = None


def start(watched: Watched) -> None:
    """Begin to fill in a watch. Others may be open already."""
    global _process
    _process = _process or _Process()
    _process.watches.append(watched)
    _process.forget_routines()
    _process.catch_up()


def look_for_writes() -> None:
    """Check the memory that is still shared."""
    if _process and _process.observer:
        _process.observer.tally.guards.check()


def stop(watched: Watched) -> None:
    """End a watch. After the last, every function is as it was."""
    if _process and watched in _process.watches:
        look_for_writes()
        _process.watches.remove(watched)
        _process.forget_routines()
        watched.is_open = False
        if not _process.watches:
            _close()


def _close() -> None:
    global _process
    if _process:
        _process.close()
    _process = None


@cache
def _describing_modules() -> list[str]:
    if not (found := [each.value for each in metadata.entry_points(group=GROUP)]):
        raise PluginError(f"dlconform's own entry point in {GROUP} is missing. Install it again.")
    return found


def _is_imported(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and not getattr(module.__spec__, "_initializing", False)


# A child process is not watched.
os.register_at_fork(after_in_child=_close)
