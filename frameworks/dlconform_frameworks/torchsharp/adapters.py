"""TorchSharp, once for each way in which its users end a tensor's life."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import torch

# By `import`, so that scripts use the bridge as a library and do not quote it.
import dlconform_frameworks.torchsharp.bridge as bridge
from dlconform.adapter import Adapter, exports, imports, in_place, moves_storage, source
from dlconform_frameworks.dotnet.runtime import Lifetime
from dlconform_frameworks.torchsharp.loading import checked_version

#: It needs a folder that only its user can name.
ONLY_IF_NAMED = True


class TorchSharp(Adapter):
    """Adapts TorchSharp's tensors, released by `Dispose`."""

    library = bridge
    built_on = torch
    array_name = "TorchSharp.Tensor"
    call_names: ClassVar = {
        "from_torch": "Tensor.UnsafeCreateTensor",
        "from_numpy": "Tensor.UnsafeCreateTensor",
        "export_handle": "Tensor.Handle",
        "export_pointer": "Storage.data_ptr",
        "export_storage": "Storage.data_ptr",
        "over_array": "torch.from_array(array)",
        "fill": "x.fill_(9)",
        "dispose": "x.Dispose()",
    }
    lifetime: Lifetime = "dispose"

    def __init__(self) -> None:
        checked_version()  # Without the right TorchSharp, this is where to say so.

    def version(self) -> str:
        return checked_version()

    def make(self, values: np.ndarray) -> Any:
        return bridge.sharp_tensor(values, self.lifetime)

    def read(self, x: Any) -> np.ndarray:
        return np.asarray(x.to_numpy())

    def compute(self, x: Any) -> Any:
        return x.apply("PlusOne")

    def index(self, x: Any, index: tuple[int | slice, ...]) -> Any:
        return x[index]

    def permute(self, x: Any, axes: tuple[int, ...]) -> Any:
        return x.apply("Permute", axes)

    def broadcast(self, x: Any, shape: tuple[int, ...]) -> Any:
        return x.apply("Expand", shape)

    @imports("dlpack", "handle")
    def from_torch(self, x: Any) -> Any:
        return bridge.from_torch(x, self.lifetime)

    @imports("array-interface", "handle(from_numpy)", takes="ndarray")
    def from_numpy(self, x: Any) -> Any:
        return bridge.from_numpy(x, self.lifetime)

    @exports("dlpack", "handle", gives="legacy-capsule")
    def export_handle(self, x: Any) -> Any:
        return x.to_torch().__dlpack__()

    @exports("array-interface", "pointer")
    def export_pointer(self, x: Any) -> Any:
        return x.pointer(keep_storage=False)

    @exports("array-interface", "pointer(Storage kept)")
    def export_storage(self, x: Any) -> Any:
        return x.pointer(keep_storage=True)

    @source
    def over_array(self, values: np.ndarray) -> Any:
        return bridge.over_array(values, self.lifetime)

    @in_place
    def fill(self, x: Any) -> None:
        x.fill(9)

    @moves_storage
    def dispose(self, x: Any) -> None:
        x.dispose()


class TorchSharpScoped(TorchSharp):
    """Adapts TorchSharp's tensors, released at the end of a dispose scope."""

    lifetime = "scope"
    call_names: ClassVar = TorchSharp.call_names | {"dispose": "scope.Dispose()"}


class TorchSharpFinalized(TorchSharp):
    """Adapts TorchSharp's tensors, released by their finalizer."""

    lifetime = "finalizer"
