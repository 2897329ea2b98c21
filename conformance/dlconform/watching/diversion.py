"""Has a listener hear of a function's calls, while the function stays the object that it was.

A wrapper would not do. Names that were bound earlier would miss it, and compilers would refuse it,
since they know a library's functions by identity.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Set
from functools import cache
from types import FunctionType, WrapperDescriptorType
from typing import Any

from dlconform.watching import _native

#: A listener takes a call's arguments and keywords. It may return a function, which is given the
#: call's result.
Ending = Callable[[Any], None] | None

_BASETYPE, _HAS_VECTORCALL = 1 << 10, 1 << 11


def find(path: str) -> Any:
    """Return what a dotted name stands for, or None. This imports nothing and runs no code."""
    module, names = path, list[str]()
    while module and module not in sys.modules:
        module, _, name = module.rpartition(".")
        names.insert(0, name)
    found: Any = sys.modules.get(module)
    for name in names:
        found = inspect.getattr_static(found, name, None)
    if isinstance(found, property):
        return found.fget
    return found.__func__ if isinstance(found, classmethod | staticmethod) else found


def divert(
    function: Any,
    listener: Callable[..., Ending],
    ignored: Set[type] = frozenset(),
    *,
    wants_leaves: bool = False,
    outermost_only: bool = True,
) -> Callable[[], None]:
    """Start to listen, and return a function that stops it.

    A call goes unheard, at little cost, if its first argument is of an `ignored` type. A listener
    that `wants_leaves` hears if any part of an argument is not, and gets those for the keywords.
    """
    kind: Any = type(function)
    if function in _native.listeners:  # It has two names.
        return lambda: None
    _native.listeners[function] = listener, ignored, wants_leaves, outermost_only
    _native.set_class(function, _subclass(kind))
    owner = function.__objclass__ if kind is WrapperDescriptorType else None
    if owner:  # The interpreter goes straight to a C class's slot, until that is assigned.
        flags = owner.__flags__
        setattr(owner, function.__name__, function)
        _native.set_flags(owner, owner.__flags__ & ~_HAS_VECTORCALL)

    def undo() -> None:
        _native.set_class(function, kind)
        del _native.listeners[function]
        if owner:
            setattr(owner, function.__name__, function)
            _native.set_flags(owner, owner.__flags__ | flags & _HAS_VECTORCALL)

    return undo


class _ModuleName(str):
    """Is the `__module__` of a class, and does not hide that of an instance."""

    def __get__(self, function: Any, owner: Any = None) -> Any:
        return self if function is None else super(type(function), function).__module__


@cache
def _subclass(base: type) -> type:
    """Make the class of a diverted function, which passes for `base`."""
    _native.set_flags(base, (flags := base.__flags__) | _BASETYPE)
    try:
        kind: Any = _native.subclass(base)
    finally:
        _native.set_flags(base, base.__flags__ & (flags | ~_BASETYPE))
    kind.__name__ = kind.__qualname__ = base.__name__
    kind.__doc__ = vars(base).get("__doc__")
    kind.__module__ = _ModuleName("builtins")
    if base is FunctionType:  # Only the exact class is pickled by name without being asked.
        kind.__reduce__ = lambda function: function.__qualname__
    return kind  # type: ignore[no-any-return]
