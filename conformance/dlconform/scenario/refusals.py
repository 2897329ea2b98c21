"""Tells a framework's refusal from an exception that is the adapter's or our own."""

from __future__ import annotations

import traceback
import types
from collections.abc import Callable

from dlconform.adapter import Adapter, CannotExpress
from dlconform.reference.consumers import NotHostMemory
from dlconform.scenario.exits import CaseExit
from dlconform.scenario.slips import acquit_if_adapters
from dlconform.scenario.text import show


def refusal_of(action: Callable[[], object], *, accuses: bool = False) -> str | None:
    """Run a call under test, and return the framework's exception in words if it raises one.

    If the exception `accuses` the framework, it takes a closer look at who has raised it.
    """
    # Only the text leaves this function: a live traceback would keep the capsule alive.
    try:
        action()
    except Exception as error:
        if not is_the_frameworks(error):
            raise
        if accuses:
            acquit_if_adapters(error)
        return show(error)
    return None


def is_the_frameworks(error: Exception) -> bool:
    """Say whether the framework raised this, and not the suite or a slip in the adapter."""
    if isinstance(error, CaseExit | CannotExpress | NotHostMemory):
        return False
    if isinstance(error, AttributeError):
        slip = isinstance(error.obj, Adapter) and _raised_by_adapter(error)
        return not (slip or names_what_is_missing(error))
    return not (isinstance(error, NameError | ImportError) and _raised_by_adapter(error))


def names_what_is_missing(error: Exception) -> bool:
    """Say whether the adapter asked a module or a class for something that it does not have."""
    if isinstance(error, AttributeError) and isinstance(error.obj, types.ModuleType):
        # A module with a `__getattr__` raises the exception in a frame of its own.
        return _raised_by_adapter(error, through="__getattr__")
    of_class = isinstance(error, AttributeError) and isinstance(error.obj, type)
    return (of_class or isinstance(error, ImportError)) and _raised_by_adapter(error)


def _raised_by_adapter(error: Exception, through: str = "") -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    frames = [frame for frame in frames if frame.f_code.co_name != through]
    return bool(frames) and isinstance(frames[-1].f_locals.get("self"), Adapter)
