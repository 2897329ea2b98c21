"""The interface that each exchange protocol implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from dlconform.adapter import Route
from dlconform.cases.model import Tensor
from dlconform.devices import CPU, Device
from dlconform.expressions import Expr


class ExchangeProtocol(ABC):
    """All that the suite knows about one protocol.

    Its methods build expressions and run nothing, so that repro scripts can print them.
    """

    #: The name that adapters, `--protocol` and reports use.
    name: ClassVar[str]
    #: Reports list protocols by this number, and then by name.
    position: ClassVar[int] = 100
    #: The kinds of device whose memory it can describe.
    device_kinds: ClassVar[tuple[str, ...]] = (CPU,)
    #: Whether an export is a DLPack capsule.
    uses_capsules: ClassVar[bool] = False
    #: Whether a consumer chooses between a legacy and a versioned form.
    has_legacy_form: ClassVar[bool] = False
    #: Whether the producer does its work when the export is opened, and so may refuse only then.
    exports_when_opened: ClassVar[bool] = False
    #: Whether the producer names a stream in its export. Otherwise the consumer passes one.
    names_stream: ClassVar[bool] = False
    #: The options over which each tensor that the reference offers is varied.
    tensor_options: ClassVar[Mapping[str, Sequence[Any]]] = {}
    #: The method of `Adapter` that is the standard export route, if it has one for this protocol.
    export_method: ClassVar[str] = ""
    #: The routes that need no adapter method. `export` and `import_into` implement them.
    own_routes: ClassVar[tuple[Route, ...]] = ()

    @abstractmethod
    def is_offered_by(self, array: Any) -> bool:
        """Say whether a framework's array has this protocol, without exporting it."""

    @abstractmethod
    def exporter(
        self, tensor: Expr, case: Tensor, device: Device, counter: Expr | None, /, **options: Any
    ) -> Expr:
        """Build the reference's object that offers `tensor` by this protocol and by no other.

        `counter` is the `ReleaseCounter` to report to, if any. Every protocol must take the option
        `read_only`.
        """

    @abstractmethod
    def open(self, offer: Expr, device: Device, *arguments: Any) -> Expr:
        """Have the reference consume `offer`.

        The result has `dtype`, `read_only`, `array()` for a view of the memory, and `release()`.
        """

    def can_describe(self, case: Tensor) -> bool:
        """Say whether the protocol can express this tensor."""
        return not (case.byte_offset or case.type.exotic or case.null)

    def isolate(self, source: Expr, exported: Expr, route: Route) -> Expr:
        """Give what shows `source` to an import route by this protocol and by no other."""
        return exported

    def offered_by_numpy(self, array: Expr, route: Route) -> Expr | None:
        """Give what shows a NumPy array to a route by this protocol, if NumPy has the protocol."""
        return None

    def taken_by_numpy(self, source: Expr, exported: Expr, **keywords: Any) -> Expr | None:
        """Have NumPy import `source` by this protocol, if it can."""
        return None

    def export(self, source: Expr) -> Expr:
        """Export `source` by one of `own_routes`."""
        raise NotImplementedError

    def import_into(self, array_type: Expr, offer: Expr) -> Expr:
        """Import `offer` by one of `own_routes`, as an array of this type."""
        raise NotImplementedError

    def exporter_on_stream(self, tensor: Expr, case: Tensor, stream: Expr | None) -> Expr:
        """Build the reference's object that offers a tensor with work pending on `stream`."""
        raise NotImplementedError
