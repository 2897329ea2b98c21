"""A diagnosis of each array in dicts, lists and tuples, with those that need attention first."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from dlconform.diagnosis.model import NoArray
from dlconform.diagnosis.result import Diagnosis
from dlconform_reports.controls import printable
from dlconform_reports.errors import BadInput
from dlconform_reports.outcomes import rank
from dlconform_reports.wording import counted

_PLAIN = {str, int, float, complex, bool, type(None)}


@dataclass(frozen=True, repr=False)
class NestDiagnosis:
    """What becomes of each array in a nest."""

    type_name: str
    #: Each array by its path, such as `x['image'][0]`, from the worst to the best.
    leaves: dict[str, Diagnosis]
    #: The paths of the values that are no arrays.
    others: tuple[str, ...]

    @property
    def outcome(self) -> str | None:
        """The worst outcome of any array."""
        return next(iter(self.leaves.values())).outcome

    def __repr__(self) -> str:
        details = (f"{path}: {leaf!r}" for path, leaf in self._detailed())
        return printable("\n\n\n".join([self._summary(), *details]))

    def _repr_html_(self) -> str:
        details = (
            f"<h4>{html.escape(printable(path))}</h4>{leaf._repr_html_()}"
            for path, leaf in self._detailed()
        )
        return f"<pre>{html.escape(printable(self._summary()))}</pre>{''.join(details)}"

    def _detailed(self) -> list[tuple[str, Diagnosis]]:
        return [(path, e) for path, e in self.leaves.items() if e.needs_attention or e.to is None]

    def _summary(self) -> str:
        leaves, to = self.leaves, next(iter(self.leaves.values())).to
        count = sum(each.needs_attention for each in leaves.values())
        title = f"{self.type_name} of {counted(len(leaves), 'array')}{f' to {to}' if to else ''}"
        lines = [f"{title}: {count or 'none'} need{'' if count > 1 else 's'} attention", ""]
        width = max(map(len, leaves)) + 2
        for path, leaf in leaves.items():
            start = path.ljust(width) + (f"{leaf.outcome:10}" if to else "")
            why = leaf.cause or "an export crashes, or has the wrong values"
            indent = " " * min(len(start), 40)
            wrapped = textwrap.wrap(why, 100, initial_indent=start, subsequent_indent=indent)
            lines += wrapped if leaf.needs_attention else [start.rstrip()]
        if self.others:
            more = f" and {len(self.others) - 4:,} more" if len(self.others) > 4 else ""
            lines += "", f"No arrays, and so left out: {', '.join(self.others[:4])}{more}"
        return "\n".join(lines)


def is_a_nest(x: object) -> bool:
    """Say whether this is a container, and no array that happens to derive from one."""
    protocols = "__dlpack__", "__array__", "__array_interface__"
    return isinstance(x, Mapping | list | tuple) and not any(hasattr(type(x), p) for p in protocols)


def diagnose_nest(nest: object, diagnose: Callable[[object], Diagnosis]) -> NestDiagnosis:
    """Diagnose each array by itself, since its address alone may decide what becomes of it."""
    found, others = {}, []
    for path, leaf in _leaves(nest, "x", ()):
        try:
            if type(leaf) in _PLAIN or isinstance(leaf, type):
                raise NoArray
            found[path] = diagnose(leaf)
        except NoArray:
            others.append(path)
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None
    if not found:
        raise BadInput(f"x is no array: its type, {type(nest).__name__}, is a nest that holds none")
    worst_first = sorted(found.items(), key=lambda item: _urgency(item[1]), reverse=True)
    return NestDiagnosis(type(nest).__name__, dict(worst_first), tuple(others))


def _urgency(leaf: Diagnosis) -> tuple[bool, tuple[int, str]]:
    return leaf.needs_attention, rank(leaf.outcome or "")


def _leaves(x: object, path: str, around: tuple[int, ...]) -> Iterator[tuple[str, object]]:
    if not is_a_nest(x):
        yield path, x
    elif id(x) not in around:  # A nest may hold itself.
        assert isinstance(x, Mapping | list | tuple)
        fields = getattr(x, "_fields", None)
        for key, value in x.items() if isinstance(x, Mapping) else enumerate(x):
            step = f".{fields[key]}" if fields else f"[{key!r}]"
            yield from _leaves(value, path + step, (*around, id(x)))
