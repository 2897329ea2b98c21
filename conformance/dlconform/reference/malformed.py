"""Producers whose descriptions break their protocols."""

from __future__ import annotations

from typing import Any

import numpy as np

from dlconform.reference.consumers import managed_in
from dlconform.reference.memory import place
from dlconform.reference.producers import Exporter
from dlconform.reference.structs import int64s


class MalformedExporter(Exporter):
    """Gives a capsule in whose tensor one field has been overwritten."""

    def __init__(self, *args: Any, field: str, value: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.field, self.value = field, int64s(value) if isinstance(value, tuple) else value

    def __dlpack__(self, **keywords: Any) -> object:
        capsule = super().__dlpack__(**keywords)
        setattr(managed_in(capsule).dl_tensor, self.field, self.value)
        return capsule


class NegativeRankExporter(Exporter):
    """Gives a rank of -1, and has its shape and strides end just before a guard page.

    A consumer that takes the rank for a vast count then dies at once, and not at the heap's end.
    """

    def __dlpack__(self, **keywords: Any) -> object:
        tensor = managed_in(capsule := super().__dlpack__(**keywords)).dl_tensor
        fields, rank = (tensor.shape, tensor.strides), tensor.ndim
        self.placed = [place(np.array(field[:rank], "int64")) for field in fields]
        tensor.shape, tensor.strides = map(np.ctypeslib.as_ctypes, self.placed)
        tensor.ndim = -1
        return capsule


def without(exporter: Any, attribute: str, key: str) -> Any:
    """Remove an entry from the interface that an exporter has as this attribute."""
    del getattr(exporter, attribute)[key]
    return exporter


def answering(exporter: Any, method: str, answer: Any) -> Any:
    """Have one method of an exporter return this, whatever it is asked."""
    exporter.__class__ = type("Producer", (type(exporter),), {method: lambda *_, **__: answer})
    return exporter
