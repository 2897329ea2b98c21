"""Whether each kind of CUDA memory is taken for what it is: device, pinned and managed."""

from __future__ import annotations

from typing import Any

from dlconform.adapter import CUDA_INTERFACE, DLPACK, Route
from dlconform.cases.model import Native, Tensor, as_tensor
from dlconform.expressions import Lambda, Var, lift
from dlconform.reference.consumers import device_of
from dlconform.reference.cuda import copy_to, memory_at, moved_to
from dlconform.rules.definition import dunder_dlpack, rule
from dlconform.rules.sources import DESCRIPTION, array_api, cuda_interface, header
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.faults import Fault, loud
from dlconform.scenario.framework import Framework
from dlconform.scenario.layout import Layout, lay_out
from dlconform.scenario.reference import MANAGED_BYTES, Reference
from dlconform.scenario.relations import NONE_OF
from dlconform.scenario.values import values_of

#: The DLDeviceType of each kind of memory.
DEVICE_TYPES = {"device": 2, "pinned": 3, "managed": 13}
DEVICE_TYPE = header("DLDeviceType", "0.6")
BOTH_PROTOCOLS: dict[str, Any] = {"memory": "device", "protocols": (DLPACK, CUDA_INTERFACE)}


def import_from(
    kind: str, reference: Reference, consumer: Framework, case: Tensor, refusal: Fault | None = None
) -> Var:
    """Have a tensor in this kind of memory imported, and check its values."""
    ctx = consumer.ctx
    if case.padding or case.size * case.type.itemsize > MANAGED_BYTES:
        raise Inapplicable("the reference lends only small amounts of plain elements here")
    memory, tensor, _ = lay_out(ctx, case)
    moved = ctx.let(kind, lift(moved_to)(kind, memory, tensor), setup=True)
    options: dict[str, Any] = {}
    if consumer.protocol.uses_capsules:
        options["device"] = DEVICE_TYPES[kind], 0
        options["place"] = Lambda(lift(copy_to)(kind, array := Var("array")), array)
    imported = reference.lend(consumer, case, over=Layout(moved, moved), **options).hand_over(
        refusal
    )
    consumer.check_values(imported, consumer.shaped(tensor))
    return imported


@rule("streams.import.device-memory", "must", *DESCRIPTION, cases="strided", **BOTH_PROTOCOLS)
def device_memory(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """A tensor in memory that the host cannot read arrives with its values, or is refused.

    Other rules lend managed memory, which hides a consumer that reads on the host.
    """
    import_from("device", reference, consumer, case)


@rule(
    "streams.import.pinned",
    "must",
    DEVICE_TYPE,
    cuda_interface("data"),
    cases="compact",
    **BOTH_PROTOCOLS,
)
def pinned(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """A tensor in pinned memory, of device type 3, arrives with its values or is refused."""
    import_from("pinned", reference, consumer, case)


@rule(
    "streams.import.managed",
    "must",
    DEVICE_TYPE,
    cuda_interface("data"),
    cases="compact",
    **BOTH_PROTOCOLS,
)
def managed(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """A tensor in managed memory, of device type 13, arrives with its values.

    A device can use it like its own memory. So a consumer that takes the same tensor in device
    memory should not refuse it.
    """
    import_from("device", reference, consumer, case)
    refusal = loud("refused", "managed memory is refused", "should")
    import_from("managed", reference, consumer, case, refusal)


def origins(capabilities: Capabilities, route: Route) -> list[str]:
    """List the ways in which the framework can come to hold each kind of memory."""
    made = [
        name for name in ("make", "make_pinned", "make_managed") if name in capabilities.methods
    ]
    return made + [
        f"{kind} import" for kind in DEVICE_TYPES if capabilities.route("import", DLPACK)
    ]


@rule(
    "streams.export.memory-kind",
    "must",
    array_api("__dlpack_device__", "Returns", "2021.12"),
    DEVICE_TYPE,
    cases="one-array",
    memory="device",
    protocols=(DLPACK,),
    needs=(dunder_dlpack,),
    vary={"origin": origins},
)
def memory_kind(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """For each kind of memory, `__dlpack_device__` and the capsule agree, and tell the truth.

    Pinned and managed memory may pass for the host's or the device's, since both can use it.
    """
    origin = case.options["origin"]
    if producer.has(origin):
        source = ctx.let("source", producer.call(origin, values_of(case)), setup=True)
    else:
        importer = producer.through(producer.capabilities.routes_for("import", DLPACK)[0])
        source = import_from(origin.split()[0], reference, importer, as_tensor(case))
    stated = ctx.attempt("device", lift(device_of)(source))
    taken = reference.take(producer, source, case)
    tensor, through = (
        taken.export.tensor,
        origin.removeprefix("make_").split()[0].replace("make", "device"),
    )
    fault = Fault("devices-differ", "the capsule's device is not that of `__dlpack_device__`")
    ctx.check("device in the capsule", tensor.device[:], stated, fault.through(through))
    kind = ctx.observe(lift(memory_at)(tensor.data))[0]
    unreachable = {"device": [1, 3, 13], "pageable": [2, 3, 13]}.get(kind, [])
    fault = Fault("wrong-type", "the device type promises access that the memory does not give")
    ctx.check(f"type of {kind} memory", tensor.device[0], unreachable, fault, NONE_OF)
    taken.check_values(values_of(case))
