"""Replays the exports of an array that can be neither used in a fork nor pickled faithfully."""

from __future__ import annotations

import builtins
import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dlconform.adapter import BUFFER, CUDA_INTERFACE, DLPACK, INTERFACE
from dlconform.diagnosis.elements import Elements
from dlconform.diagnosis.exports import described, open_export
from dlconform.diagnosis.inspected import InspectedArray
from dlconform.diagnosis.model import ARRAY_METHOD, LEGACY, ProtocolExport
from dlconform.dtypes import DTYPES
from dlconform.protocols.dlpack import VERSION
from dlconform.reference.consumers import device_of
from dlconform.reference.process import raised
from dlconform.reference.producers import ArrayLike, Exporter

Refusals = dict[tuple[str, object], tuple[str, str]]


@dataclass
class StandIn:
    """What it takes to offer the exports of an array that cannot be sent to a new process."""

    exports: dict[str, ProtocolExport]
    #: The elements of each export that the host can read.
    views: dict[str, np.ndarray]
    values: Elements | None
    #: What `__dlpack_device__` says, if the array has the method.
    dl_device: tuple[int, ...] | None
    #: The exception that `__dlpack__` raises for each keyword and value that it does not take.
    refusals: Refusals
    #: The methods that settle the array, and the stand-in for what the last of them returns.
    settling: tuple[str, ...] = ()
    settled: StandIn | None = None

    def offered(self) -> Any:
        """Give the object for a consumer. A class cannot have a buffer before Python 3.12."""
        offered = {name for name, each in self.exports.items() if each.offered}
        if offered == {BUFFER} == self.views.keys():
            return memoryview(self.views[BUFFER])  # type: ignore[arg-type]
        return self

    def __getattr__(self, name: str) -> Any:
        exports = vars(self).get("exports", {})
        offered = {protocol for protocol, each in exports.items() if each.offered}
        if name == "__dlpack__" and DLPACK in offered:
            return self._dlpack
        if name == "__dlpack_device__" and vars(self).get("dl_device"):
            return lambda: self.dl_device
        if name == "__array_interface__" and INTERFACE in offered:
            self._lent = view = self._view(INTERFACE)
            return view.__array_interface__
        if name == "__cuda_array_interface__" and CUDA_INTERFACE in offered:
            return self._cuda_interface()
        if name == "__array__" and ARRAY_METHOD in offered:
            return lambda *args, **keywords: self._array_like().__array__(*args, **keywords)
        if vars(self).get("settling", ())[:1] == (name,):
            rest = self.settling[1:]
            return lambda: replace(self, settling=rest) if rest else self.settled
        raise AttributeError(f"x has no attribute {name!r}")

    def _replay_failure(self, protocol: str) -> ProtocolExport:
        export = self.exports[protocol]
        if export.status == "crashed":
            while export.hung:
                time.sleep(1)
            os.abort()
        if export.exception:
            raise _exception(*export.exception)
        return export

    def _view(self, protocol: str) -> np.ndarray:
        export, view = self._replay_failure(protocol), self.views[protocol]
        view = view.copy() if export.copied else view.view()
        if export.read_only:
            view.flags.writeable = False
        return view

    def _array_like(self) -> ArrayLike:
        return ArrayLike(self._view(ARRAY_METHOD))

    def _dlpack(self, *, max_version: Any = None, **keywords: Any) -> object:
        for keyword in keywords.items():
            if keyword in self.refusals:
                raise _exception(*self.refusals[keyword])
        export = self._replay_failure(protocol := DLPACK if max_version else LEGACY)
        fields: dict[str, Any] = {"byte_offset": export.byte_offset, "device": export.dl_device}
        if protocol not in self.views:  # Its pointer is NULL, or means nothing to the host.
            steps = [stride // export.itemsize for stride in export.strides]
            fields |= {"shape": export.shape, "strides": steps, "data": export.address}
        array = self._view(protocol) if protocol in self.views else np.empty(0)
        triple, read_only = DTYPES[export.dtype].triple, bool(export.read_only)
        exporter = Exporter(array, triple, export.capsule_version, read_only, **fields)
        return exporter.__dlpack__(max_version=max_version, **keywords)

    def _cuda_interface(self) -> dict[str, Any]:
        export = self._replay_failure(CUDA_INTERFACE)
        layout = {"typestr": np.dtype(export.dtype).str, "shape": export.shape}
        data = {"strides": export.strides, "data": (export.address, export.read_only)}
        return {**layout, **data, "version": int(export.version or 3)}


def _exception(name: str, text: str) -> Exception:
    error: Exception = getattr(builtins, name, type(name, (Exception,), {}))(text)
    return error


def capture(inspected: InspectedArray) -> StandIn:
    """Take down everything that an array exports. Only a fork calls this."""
    x = inspected.get()
    own = inspected.reader(x) if inspected.reader else None
    whole = _record(x, inspected.exports, own)
    if not inspected.settling:
        return whole
    exports = inspected.settled_exports
    settled, again = (_record(inspected.settled(), exports, own) for _ in range(2))
    if _addresses(settled) == _addresses(again):  # It is a view, so it holds the array's values.
        whole.values = settled.values
    else:  # It is a new array each time, at whatever address.
        settled.exports = {name: replace(each, copied=True) for name, each in exports.items()}
    return replace(whole, settling=inspected.settling, settled=settled)


def _addresses(stand_in: StandIn) -> list[int]:
    return [view.ctypes.data for view in stand_in.views.values()][:1]


def _record(x: Any, exports: dict[str, ProtocolExport], own: Elements | None) -> StandIn:
    views: dict[str, np.ndarray] = {}
    # Exports of one memory share one view, so that they still do once they are unpickled.
    distinct: dict[object, np.ndarray] = {}
    for protocol, export in exports.items():
        if export.exported and export.on_host:
            with suppress(Exception):
                view = open_export(x, protocol).elements().array
                key = view.ctypes.data, view.shape, view.strides, view.dtype
                views[protocol] = distinct.setdefault(key, view)
    right = [name for name in views if exports[name].usable and not exports[name].copied]
    values = replace(own, array=views[right[0]]) if own and right else own
    dl_device = None
    with suppress(Exception):
        dl_device = tuple(device_of(x))
    return StandIn(exports, views, values, dl_device, _refusals(x, exports))


def _refusals(x: Any, exports: dict[str, ProtocolExport]) -> Refusals:
    if not (exports[DLPACK].exported or exports[LEGACY].exported):
        return {}
    usual = {"max_version": VERSION} if exports[DLPACK].exported else {}
    keywords = ("stream", None), ("dl_device", None), ("copy", None), ("copy", False)
    errors = {each: raised(partial(x.__dlpack__, **usual, **dict([each]))) for each in keywords}
    return {keyword: described(error) for keyword, error in errors.items() if error}


def values_of(x: Any) -> Elements:
    """Return the values that a stand-in was made with."""
    values = Elements.of(np.asarray(x)) if isinstance(x, memoryview) else x.values
    if values is None:
        raise ValueError("the array's values could not be read")
    return values
