"""The .NET owner, once for each of its lifetimes."""

from __future__ import annotations

from typing import Any

import numpy as np

# By `import`, so that scripts use the owner as the library that it stands for and do not quote it.
import dlconform_frameworks.dotnet.owner as dotnet
from dlconform.adapter import Adapter, imports, in_place, moves_storage
from dlconform_frameworks.dotnet.runtime import Lifetime, assembly, system


class Disposed(Adapter):
    """Adapts a .NET owner that is released by `Dispose`."""

    library = dotnet
    lifetime: Lifetime = "dispose"

    def __init__(self) -> None:
        assembly()  # Without an SDK, this is where to say so.

    def version(self) -> str:
        return str(system().Environment.Version)

    def make(self, values: np.ndarray) -> Any:
        return dotnet.tensor(values, self.lifetime)

    def read(self, x: Any) -> np.ndarray:
        return np.asarray(x.to_numpy())

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        return x[index]

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        return x.permute(axes)

    @imports("dlpack", "from_dlpack")
    @imports("dlpack", "from_dlpack(capsule)", takes="capsule")
    def from_dlpack(self, x: Any) -> Any:
        return dotnet.from_dlpack(x, self.lifetime)

    @imports("array-interface", "from_pointer")
    def from_pointer(self, x: Any) -> Any:
        return dotnet.from_pointer(x, self.lifetime)

    @in_place
    def fill(self, x: Any) -> None:
        x.assign(9)

    @moves_storage
    def dispose(self, x: Any) -> None:
        x.dispose()


class Scoped(Disposed):
    """Adapts a .NET owner that is released at the end of a scope."""

    lifetime = "scope"


class Finalized(Disposed):
    """Adapts a .NET owner that is released by its finalizer."""

    lifetime = "finalizer"
