"""The reference consumer's side of a case."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from dlconform.adapter import BUFFER, CUDA_INTERFACE, DLPACK, INTERFACE, TABLE
from dlconform.cases.model import Case
from dlconform.reference.consumers import BufferExport, CapsuleExport, InterfaceExport, elements_of
from dlconform.reference.cuda import DeviceArray
from dlconform.reference.cuda_peers import CudaInterfaceExport, DeviceCapsuleExport
from dlconform.reference.memory import condition, is_write_protected, sees_writes
from dlconform.scenario.endings import WRONG_SHAPE, WRONG_VALUES, Fault, Inapplicable
from dlconform.scenario.expressions import Expr, Lambda, Var, evaluate, lift
from dlconform.scenario.party import Party
from dlconform.scenario.steps import attempt, check, current, do, drop, let, observe

Answer = TypeVar("Answer")

_CONSUMERS = {
    DLPACK: CapsuleExport,
    TABLE: CapsuleExport,
    INTERFACE: InterfaceExport,
    BUFFER: BufferExport,
    CUDA_INTERFACE: CudaInterfaceExport,
}


@dataclass(frozen=True)
class Taken:
    """An export that the reference consumer holds until `release`, or until the case ends."""

    export: Var

    @property
    def array(self) -> Expr:
        """A window on the exported memory."""
        return self.export.array()

    @property
    def read_only(self) -> Expr:
        """True or False, or None where the export has no way to say."""
        return self.export.read_only

    def is_write_protected(self) -> bool:
        return bool(observe(lift(is_write_protected)(self.array)))

    def is_seen_by(self, party: Party, array: Expr, dtype: str = "float32") -> Expr:
        """Whether a write through this export shows in `array`. Equal pointers prove little."""
        if self.is_write_protected():
            raise Inapplicable("the exported memory is write-protected, so sharing cannot be shown")
        return lift(sees_writes)(self.array, Lambda(party.read(array, dtype)))

    def check_values(self, expected: Expr, fault: Fault = WRONG_VALUES) -> None:
        values = evaluate(expected)
        check("shape", self.array.shape, values.shape, WRONG_SHAPE)
        check("values", self.array.tolist(), values.tolist(), fault)

    def check_intact(self, expected: Expr, fault: Fault) -> None:
        check("exported memory", lift(condition)(self.array, expected), "intact", fault)

    def release(self, how: Expr | None = None) -> None:
        default = current().holdings.pop(self.export._name)
        do(default if how is None else how)


def opening(producer: Party, offer: Expr, *args: Any) -> Expr:
    """An expression in which the reference consumer takes what `producer` exported."""
    consumer = _CONSUMERS[producer.protocol]
    if producer.on_device and consumer is CapsuleExport:
        consumer = DeviceCapsuleExport
    return lift(consumer)(offer, *args)


def window_on(producer: Party, tensor: Expr) -> Expr:
    """The elements of a DLTensor that nobody has taken."""
    elements = lift(elements_of)(tensor)
    return lift(DeviceArray)(elements) if producer.on_device else elements


def hold(export: Var) -> Taken:
    current().holdings[export._name] = export.release()
    return Taken(export)


def take(producer: Party, source: Expr, case: Case | None = None, **keywords: Any) -> Taken:
    """Export `source`, in the kind of capsule that `case` asks for, and open the export."""
    offer = producer.export(source, **{"legacy": case is not None and case.legacy, **keywords})
    if producer.protocol == BUFFER:  # Here the request is the export.
        return hold(attempt("export", opening(producer, offer)))
    return take_offer(producer, attempt("offer", offer))


def take_offer(producer: Party, offer: Var) -> Taken:
    taken = hold(let("export", opening(producer, offer)))
    drop(offer)
    return taken


def release_all() -> None:
    holdings = current().holdings
    while holdings:
        do(holdings.popitem()[1])


def inspect(producer: Party, source: Var, question: Callable[[Taken], Answer]) -> Answer | None:
    """What `question` makes of an export of `source`, for the rule's own use. None if refused."""
    try:
        export = Var("export", observe(opening(producer, producer.export(source))))
    except Exception:
        return None
    try:
        return question(Taken(export))
    finally:
        evaluate(export.release())
