"""NumPy's array interface, and the CUDA array interface that is modelled on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from dlconform.adapter import CUDA_INTERFACE, INTERFACE, Route
from dlconform.cases.model import Tensor
from dlconform.devices import CUDA, Device
from dlconform.expressions import Expr, lift
from dlconform.protocols.base import ExchangeProtocol
from dlconform.reference.consumers import InterfaceExport
from dlconform.reference.cuda_peers import CudaInterface, CudaInterfaceExport
from dlconform.reference.producers import Interface, OnlyInterface

_VERSION = "interface version"


class ArrayInterface(ExchangeProtocol):
    """NumPy's `__array_interface__`."""

    name = INTERFACE
    position = 3
    export_method = "export_interface"
    attribute = "__array_interface__"
    exporter_class: type = Interface
    export_class: type = InterfaceExport

    def is_offered_by(self, array: Any) -> bool:
        return hasattr(type(array), self.attribute) or hasattr(array, self.attribute)

    def can_describe(self, case: Tensor) -> bool:
        return not (case.byte_offset or case.type.exotic or "shape" in case.null)

    def exporter(
        self, tensor: Expr, case: Tensor, device: Device, counter: Expr | None, /, **options: Any
    ) -> Expr:
        if "strides" in case.null:
            options["strides"] = None
        if "data" in case.null:
            options["data"] = 0, options.get("read_only", False)
        if case.options.get(_VERSION, 3) != 3:
            options["version"] = case.options[_VERSION]
        exporter = lift(self.exporter_class)(tensor, **options)
        return exporter if counter is None else counter.watch(exporter)

    def open(self, offer: Expr, device: Device, *arguments: Any) -> Expr:
        return lift(self.export_class)(offer)

    def offered_by_numpy(self, array: Expr, route: Route) -> Expr:
        return array if route.form == "ndarray" else lift(OnlyInterface)(array)

    def taken_by_numpy(self, source: Expr, exported: Expr, **keywords: Any) -> Expr:
        return lift(np).asarray(exported)


class CudaArrayInterface(ArrayInterface):
    """The array interface for device memory, `__cuda_array_interface__`."""

    name = CUDA_INTERFACE
    position = 5
    device_kinds = (CUDA,)
    names_stream = True
    tensor_options: ClassVar[Mapping[str, Sequence[Any]]] = {_VERSION: (3, 2)}
    export_method = "export_cuda_interface"
    attribute = "__cuda_array_interface__"
    exporter_class = CudaInterface
    export_class = CudaInterfaceExport

    def can_describe(self, case: Tensor) -> bool:
        """Leave out what a device cannot address, since it faults on an unaligned element."""
        return super().can_describe(case) and case.traits.isdisjoint(("unaligned", "padded"))

    def exporter_on_stream(self, tensor: Expr, case: Tensor, stream: Expr | None) -> Expr:
        return lift(CudaInterface)(tensor, stream=stream)
