"""Finds the line of the user's own code on whose behalf a call is made."""

from __future__ import annotations

import inspect
import os
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import FrameType

#: A file, a line, and the package that made the call if that line did not.
Place = tuple[str, int, str]

_INSTALLED = {"site-packages", "dist-packages"}
#: Whether each file that has been seen is the user's.
_KNOWN: dict[str, bool] = {}
_NOT_THE_USERS = tuple(
    f"{folder}{os.sep}"
    for folder in (*map(sysconfig.get_path, ("stdlib", "scripts")), Path(__file__).parents[1])
)


def place_of(caller: FrameType) -> Place | None:
    """Return the innermost line that is not in an installed package, or else the caller's own.

    There is none for what a package does while it is being imported.
    """
    frame: FrameType | None = caller
    while frame:
        if (is_the_users := _KNOWN.get(file := frame.f_code.co_filename)) is None:
            if file == "<frozen importlib._bootstrap>":
                return None
            is_the_users = _is_the_users(file, module_of(frame))
        if is_the_users:
            break
        frame = frame.f_back
    if frame is None or frame is caller:
        return caller.f_code.co_filename, caller.f_lineno, ""
    package = "" if caller.f_globals is frame.f_globals else module_of(caller).partition(".")[0]
    return frame.f_code.co_filename, frame.f_lineno, package


def module_of(frame: FrameType) -> str:
    """Name the module whose code a frame runs."""
    return str(frame.f_globals.get("__name__", ""))


def entry_of(frame: FrameType, is_inside: Callable[[str], bool]) -> tuple[FrameType, list[object]]:
    """Return the nearest frame that has called into a library, and the arguments of that call."""
    while frame.f_back and is_inside(module_of(frame.f_back)):
        frame = frame.f_back
    code, values = frame.f_code, frame.f_locals
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    count = code.co_argcount + code.co_kwonlyargcount + starred.bit_count()
    return frame.f_back or frame, [values.get(name) for name in code.co_varnames[:count]]


def _is_the_users(file: str, module: str) -> bool:
    if file.startswith("<"):  # Code that has no file is generated, unless it was typed in.
        return module == "__main__"
    # A compiler may write a function of the user's anew, to a temporary file with such a name.
    is_rewritten = (name := Path(file).stem).startswith("__") and not name.endswith("__")
    is_installed = file.startswith(_NOT_THE_USERS) or not _INSTALLED.isdisjoint(Path(file).parts)
    return _KNOWN.setdefault(file, not (is_rewritten or is_installed))
