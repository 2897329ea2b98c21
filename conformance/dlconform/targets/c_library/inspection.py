"""Finds the hooks of a shared library, and refuses one that cannot be tested."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from dlconform.targets.c_library import symbols
from dlconform.targets.c_library.symbols import ADOPTS, CREATE, DESCRIBE, EXPORTS, READ, RELEASE
from dlconform.workers import interpreter
from dlconform_reports.errors import BadInput

_ARRAYS = (*ADOPTS, CREATE)
#: Each hook on the left needs one of those on the right.
_NEEDS = (
    (_ARRAYS, (RELEASE,)),
    ((READ, *EXPORTS, RELEASE), _ARRAYS),
    ((DESCRIBE,), (READ,)),
    ((CREATE,), EXPORTS),
)


def hooks_of(path: Path, python: str) -> tuple[str, ...]:
    """List the hooks that a library defines. Loading it runs its code, so another process does."""
    if not path.is_file():
        raise BadInput(f"{path} is a folder" if path.is_dir() else f"there is no library {path}")
    try:
        answer = interpreter.answer(python, symbols.__name__, str(path.absolute()))
    except (BadInput, ValueError):
        raise BadInput(f"{path} cannot be loaded: it ends or stalls the process") from None
    if "error" in answer:
        why = answer["error"].removeprefix(f"{path.absolute()}: ")
        raise BadInput(f"{path} cannot be loaded as a shared library: {why}")
    hooks = tuple(answer["hooks"])
    if problems := list(_unmet_needs(hooks)):
        raise BadInput(f"in {path}, {'; '.join(problems)}")
    if not {symbols.BORROW, *_ARRAYS, *symbols.PRODUCES} & set(hooks):
        raise BadInput(
            f"{path} defines no hooks that take or give a tensor, such as {symbols.BORROW}, "
            f"{ADOPTS[0]} or {CREATE}. Include dlconform.h where you define them. "
            "`dlconform include-dir` prints its folder."
        )
    return hooks


def _unmet_needs(hooks: Collection[str]) -> Iterator[str]:
    for needers, needed in _NEEDS:
        if not any(each in hooks for each in needed):
            yield from (f"{name} needs {' or '.join(needed)}" for name in needers if name in hooks)
