"""The array under diagnosis, as the forks that look at it have found it to be."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dlconform.adapter import DLPACK, Adapter
from dlconform.diagnosis import exports
from dlconform.diagnosis.elements import HUGE, Elements
from dlconform.diagnosis.model import LEGACY, TITLES, ProtocolExport
from dlconform.diagnosis.readers import Read, counting_missing, readers_of
from dlconform.scenario.text import tidy
from dlconform.system.death import Died
from dlconform.system.isolation import Isolation

#: The methods by which array libraries settle what an export cannot state, each with what it says
#: about an array that needs it. Whether one helps is found out by calling it.
SETTLING = {
    "detach": "it requires a gradient",
    "resolve_conj": "it is a view with a conjugation pending",
    "resolve_neg": "it is a view with a negation pending",
    "to_dense": "it is not stored as a dense array",
    "toarray": "it is not stored as a dense array",
    "combine_chunks": "it is stored in chunks",
    "contiguous": "it is not contiguous",
    "clone": "",
    "copy": "",
}
#: How an array denies that. Such a method may still help, as when every call unwraps a wrapper.
_DENIALS: dict[str, Callable[[Any], bool]] = {
    "detach": lambda x: not x.requires_grad,
    "resolve_conj": lambda x: not x.is_conj(),
    "resolve_neg": lambda x: not x.is_neg(),
    "contiguous": lambda x: x.is_contiguous(),
}
#: A trial is given a second more for each so many bytes of the array.
_BYTES_PER_SECOND = 10**7
#: A line of a native stack trace.
_STACK = re.compile(r"\s*(@|\*\*\*|#\d|frame #|<omitting|Exception raised from)")


@dataclass(frozen=True)
class OwnDescription:
    """What an array says about itself, by no protocol."""

    type_name: str = "object"
    #: The modules that define its class and the bases of that.
    modules: tuple[str, ...] = ()
    has_shape: bool = False
    says_device: bool = True
    #: The layout and the dtype, if it is a NumPy array.
    layout: ProtocolExport | None = None
    numpy_dtype: np.dtype[Any] | None = None
    #: The methods in `SETTLING` whose words are not true of it.
    denies: tuple[str, ...] = ()

    @classmethod
    def of(cls, x: Any) -> OwnDescription:
        """Look at an array's class and attributes, without asking it for an export."""
        modules = tuple(str(each.__module__) for each in type(x).__mro__)
        name = f"{modules[0]}.{type(x).__name__}".removeprefix("builtins.")
        if isinstance(x, np.ndarray):
            return cls(name, modules, True, True, exports.describe_array(np.asarray(x)), x.dtype)
        has = partial(exports.has_attribute, x)
        has_shape, says_device = has("shape") and has("dtype"), has("__dlpack_device__")
        return cls(name, modules, has_shape, says_device, denies=tuple(_denied_by(x)))


def _denied_by(x: Any) -> Iterator[str]:
    for method, denies in _DENIALS.items():
        with suppress(Exception):
            if denies(x):
                yield method


@dataclass(frozen=True)
class OwnValues:
    """What is known of the values that a reader gave."""

    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    missing: int

    @classmethod
    def of(cls, values: Elements) -> OwnValues:
        """Keep all but the values themselves, which stay in the fork that read them."""
        return cls(values.dtype, values.array.shape, values.array.nbytes, values.missing)


@dataclass(frozen=True)
class InspectedArray:
    """The user's array, with all that its exports have shown."""

    #: Returns the array. Only forks call it, so that the process which forks never touches one.
    get: Callable[[], Any]
    isolation: Isolation
    own: OwnDescription
    exports: dict[str, ProtocolExport] = field(default_factory=dict)
    reader: Read | None = None
    values: OwnValues | None = None
    #: Whether its library promises that it never changes.
    immutable: bool = False
    #: Whether `get` gives only a stand-in, which has the exports of the array but not its class.
    stands_in: bool = False
    #: The calls of its own library that may give a NumPy array, such as `x.to_numpy()`.
    to_numpy: tuple[str, ...] = ()
    #: How to read what a consumer makes of it, if not in the usual way.
    result_reader: Read | None = None
    #: Whether `get` makes it anew each time, so that no memory needs protecting.
    disposable: bool = False

    @classmethod
    def survey(
        cls,
        get: Callable[[], Any],
        isolation: Isolation,
        adapters: Sequence[Adapter] = (),
        *,
        reader: Read | None = None,
        described: dict[str, ProtocolExport] | None = None,
    ) -> InspectedArray:
        """Find out what an array exports, and whether `reader` or else an adapter can read it."""
        own = isolation.fork(lambda: OwnDescription.of(get()))
        found = described or describe_all(get, isolation)
        size = max(math.prod(each.shape) * each.itemsize for each in found.values())
        extra = min(size, 2**31) / _BYTES_PER_SECOND
        inspected = cls(get, replace(isolation, seconds=isolation.seconds + extra), own, found)
        ways = (partial(counting_missing, each) for each in readers_of(adapters, [*found.values()]))
        inspected = inspected._with_reader([reader] if reader else ways)
        checked = {name: inspected._checked(each) for name, each in found.items()}
        immutable = bool(adapters) and all(each.immutable for each in adapters)
        return replace(inspected, exports=checked, immutable=immutable)

    def _with_reader(self, readers: Iterable[Read]) -> InspectedArray:
        def read(reader: Read) -> OwnValues:
            return OwnValues.of(reader(self.get()))

        for reader in readers:
            if values := self.isolation.attempt(partial(read, reader)):
                return replace(self, reader=reader, values=values)
        return self

    def _checked(self, export: ProtocolExport) -> ProtocolExport:
        reader = self.reader
        if reader is None or not export.usable or not export.on_host:
            return export

        def check() -> ProtocolExport:
            with suppress(Exception):
                checked = exports.check(x := self.get(), export, own := reader(x))
                return export if checked.has_values and export.protocol in own.through else checked
            return export

        try:
            return self.isolation.fork(check)
        except Died as death:
            if death.out_of_memory:
                return export
            return replace(export, has_values=False, message=f"on reading it, {ending(death)}")

    @property
    def is_numpy(self) -> bool:
        """Whether it is an instance of `numpy.ndarray`."""
        return self.own.layout is not None

    @property
    def has_a_protocol(self) -> bool:
        """Whether it offers any protocol, even one that then refuses it."""
        return any(each.offered for each in self.exports.values())

    @property
    def on_host(self) -> bool:
        """Whether no export puts its memory on a device."""
        return all(each.on_host for each in self.exports.values())

    @property
    def read_only(self) -> bool:
        """Whether its library, or an export of its own memory, forbids writing to it."""
        return self.immutable or any(e.read_only and not e.copied for e in self.exports.values())

    @property
    def notes(self) -> tuple[str, ...]:
        """What limits all that is said about it."""
        if self.values is None or self.values.nbytes <= HUGE:
            return ()
        return (
            f"x has more than {HUGE >> 20} MiB, so only a sample of about a million elements was "
            "compared, and no computation or in-place operation was tried",
        )

    @property
    def memory(self) -> ProtocolExport | None:
        """An export that points at the array's own memory."""
        stable = (each for each in self.exports.values() if each.exported and not each.copied)
        return next((each for each in stable if each.address), None)

    @cached_property
    def settling(self) -> tuple[str, ...]:
        """The fewest of its own methods after which it exports its values, if it needs any."""
        if self.is_numpy or not self.values or not self.on_host:
            return ()
        expected = (DLPACK, LEGACY) if self.exports[DLPACK].offered else TITLES
        if any(self.exports[protocol].usable for protocol in expected):
            return ()
        chain = self._settle(tuple(SETTLING))
        for name in reversed(chain):
            rest = tuple(each for each in chain if each != name)
            chain = (rest and self._settle(rest)) or chain
        return chain

    def _settle(self, methods: tuple[str, ...]) -> tuple[str, ...]:
        """Return those of the methods that did anything, if the result exports the values."""

        def attempt() -> tuple[str, ...]:
            assert self.reader is not None
            own, called = self.reader(x := self.get()), list[str]()
            for name in methods:
                with suppress(Exception):
                    if (result := getattr(x, name)()) is not x and result is not None:
                        x, called = result, [*called, name]
            for protocol in (DLPACK, LEGACY):
                with suppress(Exception):
                    if exports.check(x, ProtocolExport(protocol, "exported"), own).has_values:
                        return tuple(called)
            return ()

        return self.isolation.attempt(attempt) or ()

    def settled(self) -> Any:
        """Return what the methods in `settling` make of the array."""
        x = self.get()
        for name in self.settling:
            x = getattr(x, name)()
        return x

    @cached_property
    def settled_exports(self) -> dict[str, ProtocolExport]:
        """What the array exports after the methods in `settling`."""
        return describe_all(self.settled, self.isolation) if self.settling else self.exports

    @cached_property
    def spans(self) -> set[range]:
        """The addresses at which it may have its memory, if that needs protecting."""
        if self.disposable:
            return set()
        every = *self.exports.values(), *self.settled_exports.values(), self.own.layout
        return {each.span for each in every if each and each.exported and each.on_host}


def describe_all(get: Callable[[], Any], isolation: Isolation) -> dict[str, ProtocolExport]:
    """Try each protocol in a fork of its own, so that a crash costs only that one."""

    def describe(protocol: str) -> ProtocolExport:
        try:
            return isolation.fork(lambda: exports.describe(get(), protocol))
        except Died as death:
            return ProtocolExport(protocol, "crashed", ending(death), hung=death.hung)

    return _hide_device_memory({protocol: describe(protocol) for protocol in TITLES})


def _hide_device_memory(found: dict[str, ProtocolExport]) -> dict[str, ProtocolExport]:
    """Believe an export that puts an address on a device, over any that puts it on the host."""
    devices = {each.address: each.dl_device for each in found.values() if not each.on_host}
    return {
        name: replace(
            each, dl_device=devices[each.address], has_values=None, message="", unreadable=False
        )
        if each.exported and each.on_host and each.address in devices
        else each
        for name, each in found.items()
    }


def ending(death: Died) -> str:
    """Word how a process ended, with the last thing that it said."""
    lines = [line for line in death.log.splitlines() if not _STACK.match(line)]
    said = tidy(next((line for line in reversed(lines) if line.strip()), ""), 200)
    return f"the process {death.how}" + (f": {said}" if said and not death.hung else "")
