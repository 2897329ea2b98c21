"""A shared library that defines the hooks of dlconform.h: `c:PATH`.

`dlconform.targets.c_library` knows which of these methods a library's hooks allow.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dlconform.adapter import Adapter
from dlconform_frameworks.c_arrays import CArray, Hooks, adopt, borrow, load_hooks


class CLibrary(Adapter):
    """Adapts a shared library that defines the hooks of dlconform.h."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.library: Any = load_hooks(path)

    def version(self) -> str:
        hooks: Hooks = self.library
        stated = "version" in hooks and hooks["version"]()
        return str(stated.decode(errors="replace")) if stated else "unknown"

    def make(self, values: np.ndarray) -> CArray:
        return CArray.of(load_hooks(self.path), values, values.dtype.name)

    def make_bits(self, bits: np.ndarray, dtype: str) -> CArray:
        return CArray.of(load_hooks(self.path), bits, dtype)

    def read(self, x: CArray) -> np.ndarray:
        return x.read()

    def dtype(self, x: CArray) -> str:
        return x.dtype_name()

    def shape(self, x: CArray) -> tuple[int, ...]:
        return x.describe()[1]

    def wait(self, x: CArray) -> None:
        x.materialise()

    def adopt(self, capsule: object) -> CArray:
        return adopt(load_hooks(self.path), capsule)

    def adopt_for_export(self, capsule: object) -> CArray:
        return adopt(load_hooks(self.path), capsule, reader="export")

    def adopt_for_export_legacy(self, capsule: object) -> CArray:
        return adopt(load_hooks(self.path), capsule, reader="export_legacy")

    def borrow(self, capsule: object, dtype: str, shape: tuple[int, ...]) -> CArray:
        return borrow(load_hooks(self.path), capsule)

    def export_legacy(self, x: CArray) -> object:
        return x.export("export_legacy")

    def produce(self, x: CArray) -> object:
        return x.export("produce")

    def produce_legacy(self, x: CArray) -> object:
        return x.export("produce_legacy")
