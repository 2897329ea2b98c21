"""Python's buffer protocol."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from dlconform.adapter import BUFFER, Route
from dlconform.cases.model import Tensor
from dlconform.devices import Device
from dlconform.expressions import Expr, lift
from dlconform.protocols.base import ExchangeProtocol
from dlconform.reference.consumers import BufferExport
from dlconform.reference.releases import Buffer


class BufferProtocol(ExchangeProtocol):
    """Python's buffer protocol, of PEP 3118."""

    name = BUFFER
    position = 4
    exports_when_opened = True
    export_method = "export_buffer"

    def is_offered_by(self, array: Any) -> bool:
        return bool(ctypes.pythonapi["PyObject_CheckBuffer"](ctypes.py_object(array)))

    def exporter(
        self, tensor: Expr, case: Tensor, device: Device, counter: Expr | None, /, **options: Any
    ) -> Expr:
        exporter = lift(Buffer)(tensor, **options)
        return exporter if counter is None else counter.watch(exporter)

    def open(self, offer: Expr, device: Device, *arguments: Any) -> Expr:
        """Request a buffer. An argument gives the request's flags."""
        return lift(BufferExport)(offer, *arguments)

    def isolate(self, source: Expr, exported: Expr, route: Route) -> Expr:
        return lift(memoryview)(exported)

    def offered_by_numpy(self, array: Expr, route: Route) -> Expr:
        return lift(memoryview)(array)

    def taken_by_numpy(self, source: Expr, exported: Expr, **keywords: Any) -> Expr:
        return lift(np).asarray(lift(memoryview)(exported))
