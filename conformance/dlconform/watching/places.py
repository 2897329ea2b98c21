"""Finds the line of the user's own code on whose behalf a call is made."""

from __future__ import annotations

import inspect
import os
import sysconfig
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from types import FrameType

#: A file, a line, and the package that made the call if that line did not.
Place = tuple[str, int, str]

_INSTALLED = {"site-packages", "dist-packages"}
_NOT_THE_USERS = tuple(
    f"{folder}{os.sep}"
    for folder in (*map(sysconfig.get_path, ("stdlib", "scripts")), Path(__file__).parents[1])
)


def place_of(caller: FrameType) -> Place | None:
    """Return the innermost line that is not in an installed package, or else the caller's own.

    There is none for what a package does while it is being imported.
    """
    frame: FrameType | None = caller
    while frame and not _is_the_users(frame.f_code.co_filename, frame.f_globals.get("__name__")):
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            return None
        frame = frame.f_back
    if frame is None or frame is caller:
        return caller.f_code.co_filename, caller.f_lineno, ""
    package = "" if caller.f_globals is frame.f_globals else module_of(caller).partition(".")[0]
    return frame.f_code.co_filename, frame.f_lineno, package


def module_of(frame: FrameType) -> str:
    """Name the module whose code a frame runs."""
    return str(frame.f_globals.get("__name__", ""))


def entries_of(
    frame: FrameType, is_inside: Callable[[str], bool]
) -> Iterator[tuple[FrameType, list[object]]]:
    """Yield each frame of the stack that has called into a library, with what it has passed."""
    inside = is_inside(module_of(frame))
    while outer := frame.f_back:
        was_inside, inside = inside, is_inside(module_of(outer))
        if was_inside and not inside:
            code, values = frame.f_code, frame.f_locals
            starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
            count = code.co_argcount + code.co_kwonlyargcount + starred.bit_count()
            yield outer, [values.get(name) for name in code.co_varnames[:count]]
        frame = outer


@lru_cache(4096)
def _is_the_users(file: str, module: str | None) -> bool:
    if file.startswith("<"):  # Code that has no file is generated, unless it was typed in.
        return module == "__main__"
    if (name := Path(file).stem).startswith("__") and not name.endswith("__"):
        return False  # A compiler has written a function of the user's anew, to a temporary file.
    return not file.startswith(_NOT_THE_USERS) and _INSTALLED.isdisjoint(Path(file).parts)
