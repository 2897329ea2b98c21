"""The ways to read an array's own values, from the most to the least independent of its exports."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dlconform.adapter import BUFFER, DLPACK, INTERFACE, Adapter, CannotExpress
from dlconform.diagnosis.elements import HUGE, Elements, is_exotic
from dlconform.diagnosis.exports import DESCRIBING, open_export
from dlconform.diagnosis.model import ARRAY_METHOD, LEGACY, ProtocolExport
from dlconform.scenario.text import show

Read = Callable[[Any], Elements]

#: The order in which exports are trusted to show the values, where nothing else does.
_TRUSTED = (ARRAY_METHOD, INTERFACE, BUFFER, DLPACK, LEGACY)
_MOST_LISTED = 2**20


def counting_missing(read: Read, x: Any) -> Elements:
    """Read an array, and count its masked or null elements."""
    found, masked = read(x), isinstance(x, np.ma.MaskedArray)
    missing = np.count_nonzero(x.mask) if masked else getattr(x, "null_count", 0)
    return replace(found, missing=int(missing)) if isinstance(missing, int | np.integer) else found


def by_numpy(x: Any) -> Elements:
    """Read one of NumPy's own arrays or scalars."""
    if not isinstance(x, np.ndarray | np.generic):
        raise TypeError("this is not a NumPy array")
    return Elements.of(np.asarray(x))


def by_adapter(adapter: Adapter, x: Any) -> Elements:
    """Read an array through the adapter of its library."""
    dtype = ""
    with suppress(Exception):
        dtype = adapter.dtype(x)
    if not is_exotic(dtype):
        return Elements.of(np.asarray(adapter.read(x)))
    bits = Elements.of(np.ascontiguousarray(adapter.read_bits(x)).reshape(-1), dtype)
    return Elements(dtype, bits.array.reshape(adapter.shape(x)))


def by_export(protocol: str, x: Any) -> Elements:
    """Read an array through one of its exports."""
    through = (DLPACK, LEGACY) if protocol in (DLPACK, LEGACY) else (protocol,)
    return replace(open_export(x, protocol).elements(), through=through)


def by_list(export: ProtocolExport, x: Any) -> Elements:
    """Read an array through its method `tolist`."""
    values = np.array(x.tolist(), export.dtype)
    return Elements.of(values if values.size else values.reshape(export.shape))


def readers_of(adapters: Sequence[Adapter], exports: Sequence[ProtocolExport]) -> Iterator[Read]:
    """List the ways to read an array with these exports, which one of these adapters may know."""
    found = {each.protocol: each for each in exports if each.usable}
    own: list[Read] = [partial(by_adapter, adapter) for adapter in adapters]
    if not all(each.on_host for each in found.values()):
        # Only its own library may touch the memory, to copy it to the host.
        yield from (partial(_after, "cpu", read) for read in own)
        yield lambda x: by_numpy(np.from_dlpack(x, device="cpu"))
        if ARRAY_METHOD in found and found[ARRAY_METHOD].on_host:
            yield partial(by_export, ARRAY_METHOD)
        return
    exported = [partial(by_export, each) for each in _TRUSTED if each in found]
    yield by_numpy
    first = next(iter(found.values()), None)
    if first and math.prod(first.shape) * first.itemsize > HUGE:
        yield from exported
    yield from own
    for method in ("to_dense", "contiguous", "toarray"):
        yield from (partial(_after, method, read) for read in (*own, by_numpy))
    if first and math.prod(first.shape) <= _MOST_LISTED and not is_exotic(first.dtype):
        yield partial(by_list, first)
    yield from exported


def _after(method: str, read: Read, x: Any) -> Elements:
    return read(getattr(x, method)())


def result_reader(adapter: Adapter, *, huge: bool = False) -> Read:
    """Read what a consumer returns by its adapter, or else in place, and say why the adapter fails.

    A huge result is read in place if it can be, since that makes no copy.
    """

    def read(result: Any) -> Elements:
        if (huge or type(result) is np.ndarray) and (found := _in_place(result)):
            return found
        try:
            found = by_adapter(adapter, result)
        except Exception as error:
            if huge or not (found := _in_place(result)):
                raise
            failed = not isinstance(error, CannotExpress)
            return replace(found, adapter_error=show(error) if failed else "")
        return by_numpy(result) if isinstance(result, np.ndarray | np.generic) else found

    return partial(counting_missing, read)


def _in_place(x: Any) -> Elements | None:
    ways: list[Read] = [by_numpy, *(partial(by_export, each) for each in DESCRIBING)]
    for read in ways:
        with suppress(Exception):
            return read(x)
    return None
