"""The reference producer's side of a case."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dlconform.adapter import BUFFER, CUDA_INTERFACE, DLPACK, INTERFACE, TABLE
from dlconform.cases.layouts import packed, reach
from dlconform.cases.model import Case, Tensor
from dlconform.reference.cuda import place_managed
from dlconform.reference.cuda_peers import CudaInterface
from dlconform.reference.loans import Buffer, Ledger
from dlconform.reference.memory import guarded, place, sees_writes
from dlconform.reference.process import settled
from dlconform.reference.producers import Interface, Producer
from dlconform.scenario.endings import Fault, Inapplicable
from dlconform.scenario.expressions import Expr, Lambda, Var, lift
from dlconform.scenario.party import Party
from dlconform.scenario.steps import AT_LEAST, attempt, check, collect, let, patience
from dlconform.scenario.values import NP, counting, values_of

LEAKED = Fault("leak", "the tensor is never released")
RELEASED_TWICE = Fault("double-release", "the tensor is released more than once")

#: The option that chooses between the versions of the CUDA array interface.
INTERFACE_VERSION = "interface version"
_EXPORTERS = {INTERFACE: Interface, BUFFER: Buffer, CUDA_INTERFACE: CudaInterface}


@dataclass(frozen=True)
class Lent:
    """A tensor that the reference producer offers to `consumer`."""

    consumer: Party
    case: Tensor
    #: All of the producer's memory, and the NumPy view of it that is the tensor.
    memory: Var
    tensor: Var
    producer: Var
    ledger: Var | None
    #: The shape that the producer states.
    shape: tuple[int, ...]

    @property
    def expected(self) -> Expr:
        return self.consumer.shaped(self.tensor)

    def importing(self, **keywords: Any) -> Expr:
        offer = self.consumer.unwrap(self.producer)
        return self.consumer.importing(offer, self.case.dtype, self.shape, **keywords)

    def hand_over(self, refusal: Fault | None = None, **keywords: Any) -> Var:
        imported = attempt("imported", self.importing(**keywords), refusal)
        self.consumer.wait(imported)
        return imported

    def is_seen_by(self, imported: Expr) -> Expr:
        """Whether a write to the producer's memory shows in `imported`."""
        read = self.consumer.read(imported, self.case.dtype)
        return lift(sees_writes)(self.tensor, Lambda(read))

    def check_released_once(self, *others: Party) -> None:
        """Call this when every variable that holds the tensor has been dropped."""
        assert self.ledger is not None
        what, outstanding = "exports not released", self.ledger.outstanding
        calls = {party.name: party.sample() for party in (self.consumer, *others)}
        count = lift(settled)(Lambda(outstanding), patience(), *map(Lambda, calls.values()))
        check(what, lift(max)(count, 0), 0, LEAKED)
        collect()
        check(what, outstanding, 0, RELEASED_TWICE, AT_LEAST)


def lend(
    consumer: Party,
    case: Tensor,
    *,
    counted: bool = False,
    poisoned: bool = False,
    sparse: bool = False,
    swapped: bool = False,
    producer: type[Producer] = Producer,
    **options: Any,
) -> Lent:
    """Set up the reference producer. `options` go to its constructor.

    `counted` keeps a ledger of releases, `poisoned` also overwrites the memory at the last one,
    `sparse` leaves the memory zeroed and untouched, and `swapped` reverses the byte order.
    """
    _require_expressible(consumer, case)
    # Managed memory lets the rules read and write a device's tensor as they do the host's.
    placing = lift(place_managed if consumer.on_device else place)
    memory, tensor = _lay_out(case, placing, sparse)
    if swapped:
        tensor = let("swapped", placing(tensor.astype(tensor.dtype.newbyteorder())), setup=True)
    ledger = None
    if counted or poisoned:
        ledger = let("ledger", lift(Ledger)(*[memory] * poisoned), setup=True)
    if consumer.protocol in (DLPACK, TABLE):
        if consumer.on_device:
            options = {"device": (consumer.device_type, 0), "place": placing, **options}
        options = {**_fields(case), **options, **({} if ledger is None else {"lend": ledger.lend})}
        exporter = lift(producer)(tensor, options.pop("dtype", case.type.triple), **options)
    else:
        if "strides" in case.null:
            options["strides"] = None
        if case.options.get(INTERFACE_VERSION, 3) != 3:
            options["version"] = case.options[INTERFACE_VERSION]
        exporter = lift(_EXPORTERS[consumer.protocol])(tensor, **options)
        exporter = exporter if ledger is None else ledger.watch(exporter)
    exporter, shape = let("producer", exporter, setup=True), options.get("shape") or case.shape
    return Lent(consumer, case, memory, tensor, exporter, ledger, shape)


def as_tensor(case: Case) -> Tensor:
    return Tensor(case.dtype, case.shape, case.elements)


def _require_expressible(consumer: Party, case: Tensor) -> None:
    protocol = consumer.protocol
    if consumer.takes_bytes and not case.size and case.steps != packed(case.shape):
        raise Inapplicable("a request for bytes is told no strides")
    if protocol in (DLPACK, TABLE):
        return
    null = set(case.null) - (set() if protocol == BUFFER else {"strides"})
    if case.byte_offset or case.type.exotic or null:
        raise Inapplicable(f"{protocol} cannot describe such a tensor")


def _lay_out(case: Tensor, placing: Expr, sparse: bool) -> tuple[Var, Var]:
    itemsize, dtype = case.type.itemsize, case.type.carrier
    before, after = reach(case.shape, case.steps)
    lead = max(before, case.byte_offset // itemsize)
    start = (case.misalignment + case.byte_offset - lead * itemsize) % 256
    placement = [start] if start else []
    if sparse:
        storage = lift(guarded)(lead + after + -(lead + after) % 256)
    elif not lead and case.steps == packed(case.shape):
        tensor = let("tensor", placing(values_of(case), *placement), setup=True)
        return tensor, tensor
    else:
        storage = placing(counting(lead + after, dtype), *placement)
    memory = let("memory", storage, setup=True)
    strides = tuple(stride * itemsize for stride in case.steps)
    view = NP.ndarray(case.shape, dtype, memory, offset=lead * itemsize, strides=strides)
    return memory, let("tensor", view, setup=True)


def _fields(case: Tensor) -> dict[str, Any]:
    fields: dict[str, Any] = dict.fromkeys(case.null)
    if case.byte_offset:
        fields["byte_offset"] = case.byte_offset
    if case.legacy:
        fields["version"] = None
    elif "strides" in case.null and case.shape:
        fields["version"] = (1, 1)  # The last version that allows NULL strides.
    return fields
