"""NumPy's `__array__(dtype, copy)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from dlconform.adapter import ARRAY_METHOD, Route
from dlconform.cases.model import Tensor
from dlconform.devices import Device
from dlconform.expressions import Expr, lift
from dlconform.protocols.base import ExchangeProtocol
from dlconform.reference.consumers import ArrayExport
from dlconform.reference.producers import ArrayLike, Interface, OnlyArrayMethod


class ArrayMethod(ExchangeProtocol):
    """NumPy's `__array__`, which returns an array and describes no memory."""

    name = ARRAY_METHOD
    position = 6
    export_method = "export_array"

    def is_offered_by(self, array: Any) -> bool:
        return hasattr(type(array), "__array__")

    def exporter(
        self, tensor: Expr, case: Tensor, device: Device, counter: Expr | None, /, **options: Any
    ) -> Expr:
        # The array that the method gives keeps the memory alive, and the exporter need not stay.
        owner = lift(Interface)(tensor, **options)
        array = lift(np).asarray(owner if counter is None else counter.watch(owner))
        return lift(ArrayLike)(array)

    def open(self, offer: Expr, device: Device, *arguments: Any) -> Expr:
        return lift(ArrayExport)(offer)

    def isolate(self, source: Expr, exported: Expr, route: Route) -> Expr:
        return lift(OnlyArrayMethod)(source)

    def offered_by_numpy(self, array: Expr, route: Route) -> Expr:
        return lift(ArrayLike)(array)

    def taken_by_numpy(self, source: Expr, exported: Expr, **keywords: Any) -> Expr | None:
        return source.__array__(**keywords)
