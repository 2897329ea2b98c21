"""Whether a producer's methods, keywords and descriptions have the specified form."""

from __future__ import annotations

from dataclasses import replace
from types import NoneType
from typing import Any

from dlconform.adapter import BUFFER, CUDA_INTERFACE, DLPACK, INTERFACE, TABLE, Route
from dlconform.cases.model import Native
from dlconform.expressions import Expr, Var, assign, lift
from dlconform.protocols.dlpack import VERSION
from dlconform.reference import forms
from dlconform.reference.consumers import device_of, managed_in, name_of
from dlconform.reference.table import Allocation, table_borrow, table_of
from dlconform.rules.definition import dunder_dlpack, rule
from dlconform.rules.ownership_export import check_no_leak
from dlconform.rules.sources import (
    array_api,
    array_interface,
    cuda_interface,
    header,
    pep_3118,
    python_spec,
)
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable, Refused, Unsupported
from dlconform.scenario.faults import (
    WRONG_DTYPE,
    WRONG_SHAPE,
    Fault,
    leak,
)
from dlconform.scenario.framework import Framework
from dlconform.scenario.measures import exception_of
from dlconform.scenario.reference import Reference, inspect
from dlconform.scenario.relations import INSTANCE_OF
from dlconform.scenario.values import values_of

DUNDER: dict[str, Any] = {"protocols": (DLPACK,), "needs": (dunder_dlpack,)}
MALFORMED = Fault("malformed", "the capsule is malformed", "must")
OTHER_ERROR = Fault("other-exception", "the exception is not a BufferError")

#: kDLOpenCL and kDLVPI.
ABSENT_DEVICES = (4, 9)
OWN_DEVICE, PLAIN_DEVICE = "dl_device=own", "dl_device=integers"


def well_formed_capsule(
    ctx: CaseContext, source: Var, refusal: Fault | None = None, **keywords: Any
) -> Var:
    capsule = ctx.attempt("capsule", source.__dlpack__(**keywords), refusal)
    ctx.check("problems", lift(forms.capsule_problems)(capsule), [], MALFORMED)
    return capsule


def check_buffer_error(ctx: CaseContext, export: Expr, fault: Fault = OTHER_ERROR) -> None:
    ctx.check("exception", exception_of(export), (BufferError, NoneType), fault, INSTANCE_OF)


def only_once(case: Native) -> None:
    if case.legacy:
        raise Inapplicable("the rule chooses its own keywords")


@rule(
    "protocol.export.methods",
    "must",
    array_api("__dlpack_device__", "Returns", "2021.12"),
    cases="arrays",
    **DUNDER,
)
def methods(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """`__dlpack__` and `__dlpack_device__` agree on the device, and the capsule has its name."""
    source = producer.make(case)
    missing = Fault("no-device", "there is `__dlpack__` but no working `__dlpack_device__`")
    device = ctx.attempt("device", lift(device_of)(source), missing)
    capsule = ctx.attempt("capsule", producer.export(source, legacy=case.legacy))
    ctx.check("problems", lift(forms.capsule_problems)(capsule), [], MALFORMED)
    fault = Fault("devices-differ", "the capsule's device is not that of `__dlpack_device__`")
    ctx.check("device in the capsule", lift(managed_in)(capsule).dl_tensor.device[:], device, fault)


def raises(ctx: CaseContext, call: Expr, kind: type[Exception] = Exception) -> bool:
    """Say whether `call` raises such an exception, for the rule's own use."""
    return isinstance(ctx.observe(exception_of(call)), kind)


def device_named(ctx: CaseContext, source: Var, code: int) -> Expr:
    """Give a value for `dl_device`. The standard passes an enum, and a library may want its own."""
    device = lift(_in_own_enum)(source, code)
    return lift((code, 0)) if raises(ctx, device) else device


def _in_own_enum(array: Any, code: int) -> tuple[Any, int]:
    return type(array.__dlpack_device__()[0])(code), 0


@rule(
    "protocol.export.keywords",
    "must",
    array_api("__dlpack__", "Parameters"),
    cases="one-array",
    vary={"keyword": ("stream", "max_version", "dl_device", "copy", OWN_DEVICE, PLAIN_DEVICE)},
    **DUNDER,
)
def keywords(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """`stream`, `max_version`, `dl_device` and `copy` are accepted at their defaults.

    `dl_device` is accepted for the array's own device too. A refusal breaks this rule. The standard
    passes an enum, so refusing plain integers, which NumPy passes, is only a warning.
    """
    only_once(case)
    source, keyword = producer.make(case), case.options["keyword"]
    ctx.attempt(None, producer.export(source))
    fault = Fault("refused", "`__dlpack__` refuses a standard keyword").through(keyword)
    if keyword == "max_version":  # It may decline to give a legacy capsule.
        return check_buffer_error(ctx, source.__dlpack__(max_version=None), fault)
    given: dict[str, Any] = {"max_version": VERSION} if raises(ctx, source.__dlpack__()) else {}
    device = source.__dlpack_device__()
    if keyword == PLAIN_DEVICE:
        if raises(ctx, source.__dlpack__(dl_device=device, **given)):
            raise Inapplicable("its own `dl_device` is refused too")
        device, fault = (
            lift(tuple(ctx.observe(lift(device_of)(source)))),
            replace(fault, level="should"),
        )
    given |= {"dl_device": device} if "=" in keyword else {keyword: None}
    capsule = well_formed_capsule(ctx, source, fault, **given)
    return reference.take_offer(capsule).check_values(values_of(case))


@rule(
    "protocol.export.max-version",
    "should",
    array_api("__dlpack__", "max_version and Notes"),
    cases="one-array",
    vary={"max_version": (None, (0, 8), (1, 0), (1, 1), VERSION, (1, 99), (2, 0), (99, 0))},
    **DUNDER,
)
def max_version(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """No `max_version`, or a 0.x one, gives a legacy capsule or `BufferError`.

    A later one gives a well-formed capsule of either kind. A malformed capsule is a failure.
    """
    only_once(case)
    source, version = producer.make(case), case.options["max_version"]
    given = {} if version is None else {"max_version": version}
    if raises(ctx, source.__dlpack__(**given), TypeError):
        raise Unsupported("`__dlpack__` has no `max_version` keyword")
    check_buffer_error(ctx, source.__dlpack__(**given))
    capsule = well_formed_capsule(ctx, source, **given)
    if version is None or version[0] == 0:
        fault = Fault("versioned-unasked", "a consumer of legacy capsules gets a versioned one")
        ctx.check("capsule name", lift(name_of)(capsule), "dltensor", fault)
    reference.take_offer(capsule).check_values(values_of(case))


@rule(
    "protocol.export.versioned",
    "should",
    python_spec("Implementation"),
    cases="one-array",
    **DUNDER,
)
def versioned(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """A versioned capsule is given when it is asked for. A refusal breaks this rule."""
    only_once(case)
    fault = Fault("legacy-only", "there is no versioned capsule to be had")
    capsule = well_formed_capsule(ctx, producer.make(case), fault, max_version=VERSION)
    ctx.check("capsule name", lift(name_of)(capsule), "dltensor_versioned", fault)


@rule(
    "protocol.export.dl-device",
    "must",
    array_api("__dlpack__", "dl_device"),
    cases="one-array",
    vary={"device type": (*ABSENT_DEVICES, 2, 10)},
    **DUNDER,
)
def dl_device(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """A device that cannot be served raises `BufferError`. CUDA and ROCm are among those tried."""
    source, code = producer.make(case), case.options["device type"]
    if raises(ctx, producer.export(source, legacy=case.legacy, dl_device=None)):
        raise Unsupported("`__dlpack__` has no `dl_device` keyword")
    export = producer.export(source, legacy=case.legacy, dl_device=device_named(ctx, source, code))
    check_buffer_error(ctx, export)
    if not raises(ctx, export):
        taken = reference.take_offer(ctx.attempt("capsule", export))
        fault = Fault("ignored", "`dl_device` is ignored")
        ctx.check("device in the capsule", taken.export.tensor.device[:], [code, 0], fault)


@rule(
    "protocol.export.cpu-stream",
    "should",
    array_api("__dlpack__", "stream", "2021.12"),
    cases="one-array",
    vary={"stream": (1, 2, 0, 4096, -1)},
    memory="host",
    **DUNDER,
)
def cpu_stream(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """A stream other than None is refused on the CPU."""
    source = producer.make(case)
    ctx.attempt(None, producer.export(source, legacy=case.legacy))
    export = producer.export(source, legacy=case.legacy, stream=case.options["stream"])
    fault = Fault("accepted", "a stream other than None is accepted on the CPU")
    ctx.check("exception", exception_of(export), Exception, fault, INSTANCE_OF)


@rule(
    "protocol.export.buffer-error",
    "should",
    array_api("__dlpack__", "Raises", "2022.12"),
    cases="every-dtype",
    vary={"operation": lambda has, route: [None, *has.operations.get("unusual", [])]},
    **DUNDER,
)
def buffer_error(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """Data that cannot be exported raises `BufferError`."""
    source = producer.make(case)
    if case.options["operation"]:
        source = producer.derive(case.options["operation"], source)
    export = producer.export(source, legacy=case.legacy)
    if not raises(ctx, export):
        raise Inapplicable("everything that was tried can be exported")
    check_buffer_error(ctx, export)


def aspects(has: Capabilities, route: Route) -> list[str]:
    listed = {INTERFACE: forms.INTERFACE_ENTRIES, BUFFER: forms.BUFFER_REQUESTS, TABLE: ["entries"]}
    listed[CUDA_INTERFACE] = (*forms.INTERFACE_ENTRIES, "stream")
    return [*listed[route.protocol], "agreement"]


@rule(
    "protocol.export.well-formed",
    "must",
    header("DLPackExchangeAPI", "1.3"),
    array_interface("Python side"),
    pep_3118("Access flags"),
    cuda_interface("Python Interface Specification"),
    cases="views",
    protocols=(TABLE, INTERFACE, BUFFER, CUDA_INTERFACE),
    vary={"aspect": aspects},
)
def well_formed(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """Interface dictionaries, buffers and the C table have every required entry.

    They also agree with `__dlpack__` on the shape and the values.
    """
    source, aspect = producer.make(case), case.options["aspect"]
    if aspect == "agreement":
        other = producer.using(DLPACK)
        expected = inspect(other, source, lambda taken: ctx.observe(taken.array.copy()))
        if expected is None:
            raise Inapplicable("`__dlpack__` refuses the array")
        fault = Fault("disagrees", "the export does not agree with `__dlpack__`")
        return reference.take(producer, source).check_values(lift(expected), fault)
    if producer.protocol.name == TABLE:
        problems = lift(forms.table_problems)(lift(type)(source))
    elif producer.protocol.name == INTERFACE:
        entries = ctx.attempt("offer", producer.export(source)).__array_interface__
        problems = lift(forms.interface_problems)(entries, aspect)
    elif producer.protocol.name == CUDA_INTERFACE:
        entries = ctx.attempt("offer", producer.export(source)).__cuda_array_interface__
        problems = lift(forms.interface_problems)(entries, aspect, cuda=True)
    else:
        request, whole = forms.BUFFER_REQUESTS[aspect], reference.take(producer, source)
        asking = producer.protocol.open(producer.export(source), ctx.device, request)
        answer = reference.hold(ctx.attempt("answer", asking))
        problems = lift(forms.buffer_problems)(answer.export, request, whole.export)
    return ctx.check(
        "problems", problems, [], Fault("malformed", "the export is malformed").through(aspect)
    )


@rule(
    "protocol.export.c-borrow",
    "must",
    header("DLPackDLTensorFromPyObjectNoSync", "1.2"),
    cases="views",
    protocols=(TABLE,),
)
def c_borrow(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """The table's non-owning export describes the same tensor, and retains nothing."""
    source = producer.make(case)
    if not ctx.observe(lift(table_of)(lift(type)(source)).dltensor_from_py_object_no_sync):
        raise Unsupported("the table has no non-owning export")
    expected = ctx.observe(producer.read(source))
    window = reference.borrow(ctx.attempt("tensor", lift(table_borrow)(source)))
    ctx.check("shape", window.shape, expected.shape, WRONG_SHAPE)
    fault = Fault("wrong-values", "the borrowed tensor has other values")
    ctx.check("values", window.tolist(), expected.tolist(), fault)
    if case == Native(shape=(2,)):  # Once is enough, and it takes a large array to see.
        large = Native(shape=(2**18,))
        fault = leak("borrowing keeps the source's memory")
        check_no_leak(ctx, lift(table_borrow)(producer.new(large)), large, fault)


@rule(
    "protocol.export.c-allocator",
    "must",
    header("DLPackManagedTensorAllocator", "1.2"),
    cases="arrays",
    protocols=(TABLE,),
    vary={"prototype": ("plain", "unknown dtype", "absent device")},
    memory="host",
)
def c_allocator(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """The table's allocator gives a usable tensor, or reports exactly one error."""
    prototype = case.options["prototype"]
    dtype = (200, 32, 1) if prototype == "unknown dtype" else case.type.triple
    device = (ABSENT_DEVICES[1] if prototype == "absent device" else 1, 0)
    result = ctx.let("result", lift(Allocation)(producer.array_type(), dtype, case.shape, device))
    failed = ctx.observe(result.capsule) is None
    fault = Fault("error-count", "the allocator does not report one error for each failure")
    ctx.check("errors reported", lift(len)(result.errors), int(failed), fault)
    if failed and prototype == "plain":
        raise Refused(ctx.observe(result.errors)[0].decode(errors="replace"))
    if not failed:
        taken = reference.hold(ctx.let("export", reference.importing(result.capsule)))
        ctx.check("(code, bits, lanes)", taken.export.dtype, dtype, WRONG_DTYPE)
        fault = Fault("wrong-device", "the tensor is on another device")
        ctx.check("device", taken.export.tensor.device[0], device[0], fault)
        if prototype == "plain":
            ctx.check("shape", taken.array.shape, case.shape, WRONG_SHAPE)
            ctx.do(assign(taken.array, ..., values_of(case)))
            taken.check_values(values_of(case))
