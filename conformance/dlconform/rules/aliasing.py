"""Whether memory is shared when it should be, and whether it stays shared."""

from __future__ import annotations

from itertools import chain

from dlconform.adapter import DLPACK, Route
from dlconform.cases.model import Native, Tensor
from dlconform.reference.structs import IS_COPIED
from dlconform.rules.definition import CAPSULES, dunder_dlpack, keyword, operations, rule, wraps
from dlconform.rules.sources import ASARRAY_COPY, array_api, header, python_spec
from dlconform.scenario.endings import Fault, Inapplicable, Unsupported
from dlconform.scenario.expressions import assign, lift, together
from dlconform.scenario.lent import lend
from dlconform.scenario.party import Party
from dlconform.scenario.steps import ONE_OF, assume, attempt, check, do, let, observe, tolerate
from dlconform.scenario.survey import Survey
from dlconform.scenario.taken import take
from dlconform.scenario.values import values_of

EXPORT_COPY = array_api("__dlpack__", "copy")
IMPORT_COPY = (array_api("from_dlpack", "copy"), ASARRAY_COPY)
SEMANTICS = python_spec("Semantics")

COPIED = Fault("copied", "plain data is copied")
COPIED_ANYWAY = Fault("copied", "copy=False gives a copy")
SHARED_ANYWAY = Fault("shared", "copy=True gives shared memory")


@rule("aliasing.export.zero-copy", "should", EXPORT_COPY, cases="arrays")
def export_zero_copy(producer: Party, case: Native) -> None:
    """A plain array is exported without a copy by default.

    The source requires it "if possible", which cannot be seen from outside.
    """
    source = producer.make(case)
    check("shared", take(producer, source, case).is_seen_by(producer, source), True, COPIED)


@rule(
    "aliasing.export.copy-true",
    "must",
    EXPORT_COPY,
    cases="arrays",
    protocols=(DLPACK,),
    needs=(dunder_dlpack,),
)
def export_copy_true(producer: Party, case: Native) -> None:
    """`copy=True` gives independent memory, in legacy and in versioned capsules."""
    source = producer.make(case)
    taken = take(producer, source, case, copy=True)
    taken.check_values(values_of(case))
    check("shared", taken.is_seen_by(producer, source), False, SHARED_ANYWAY)


@rule(
    "aliasing.export.copy-false",
    "must",
    EXPORT_COPY,
    cases="views",
    protocols=(DLPACK,),
    needs=(dunder_dlpack,),
)
def export_copy_false(producer: Party, case: Native) -> None:
    """`copy=False` shares or raises."""
    if "empty" in case.traits:
        raise Inapplicable("an empty array has nothing to share")
    source = producer.make(case)
    taken = take(producer, source, case, copy=False)
    check("shared", taken.is_seen_by(producer, source), True, COPIED_ANYWAY)


@rule(
    "aliasing.export.copied-flag",
    "must",
    EXPORT_COPY,
    header("DLPACK_FLAG_BITMASK_IS_COPIED", "1.0"),
    cases="views",
    protocols=CAPSULES,
    vary={"copy": lambda survey, route: (None,) if route.bare else (None, True, False)},
)
def copied_flag(producer: Party, case: Native) -> None:
    """A versioned export has the is-copied flag exactly when it is a copy."""
    if "empty" in case.traits or case.legacy:
        raise Inapplicable("there is no flag, or nothing to share")
    source, copy = producer.make(case), case.options["copy"]
    taken = take(producer, source, **({} if copy is None else {"copy": copy}))
    if observe(taken.read_only) is None:
        raise Unsupported("it gives only legacy capsules")
    flagged = lift(bool)(taken.export.managed.flags & IS_COPIED)
    if observe(flagged):
        fault = Fault("flag-on-shared", "shared memory has the is-copied flag")
    else:
        fault = Fault("flag-missing", "a copy lacks the is-copied flag")
    state = together(flagged, taken.is_seen_by(producer, source))
    check("(flagged as copied, shared)", state, [(True, False), (False, True)], fault, ONE_OF)


@rule("aliasing.export.in-place", "hazard", cases="arrays", vary=operations("in-place"))
def export_in_place(producer: Party, case: Native) -> None:
    """Each in-place operation on the source is seen through an earlier export."""
    operation = case.options["operation"]
    source = producer.make(case)
    taken = take(producer, source, case)
    assume(taken.is_seen_by(producer, source), True, "the export is a copy")
    attempt(None, producer.call(operation, source))
    producer.wait(source)
    fault = Fault("parted", "an in-place operation parts the source from its export")
    values = producer.read(source).tolist()
    check("values in the export", taken.array.tolist(), values, fault.through(operation))


@rule("aliasing.import.zero-copy", "should", SEMANTICS, cases="tensors", needs=(wraps,))
def import_zero_copy(consumer: Party, case: Tensor) -> None:
    """A plain aligned tensor is imported without a copy by default."""
    lent = lend(consumer, case)
    imported = lent.hand_over()
    assume(consumer.call("dtype", imported), case.dtype, "the dtype changes")
    check("shared", lent.is_seen_by(imported), True, COPIED)


@rule("aliasing.import.copy-true", "must", *IMPORT_COPY, cases="tensors", needs=(keyword("copy"),))
def import_copy_true(consumer: Party, case: Tensor) -> None:
    """`copy=True` gives independent memory. The copy may be left to the producer."""
    lent = lend(consumer, case)
    imported = lent.hand_over(copy=True)
    consumer.check_values(imported, lent.expected)
    check("shared", lent.is_seen_by(imported), False, SHARED_ANYWAY)


@rule(
    "aliasing.import.copy-false",
    "must",
    *IMPORT_COPY,
    cases="mixed",
    needs=(keyword("copy"),),
    probes=True,
)
def import_copy_false(consumer: Party, case: Tensor) -> None:
    """`copy=False` shares or raises, whatever the alignment, layout and dtype."""
    if not case.size:
        raise Inapplicable("an empty tensor has nothing to share")
    lent = lend(consumer, case)
    imported = lent.hand_over(copy=False)
    fault = COPIED_ANYWAY
    if observe(consumer.call("dtype", imported)) != case.dtype:
        fault = Fault("converted", "copy=False gives a copy in another dtype")
    check("shared", lent.is_seen_by(imported), True, fault)


@rule(
    "aliasing.import.in-place", "hazard", cases="strided", vary=operations("in-place"), probes=True
)
def import_in_place(consumer: Party, case: Tensor) -> None:
    """Each in-place operation on a shared import reaches the producer's memory."""
    operation = case.options["operation"]
    lent = lend(consumer, case)
    imported = lent.hand_over()
    assume(lent.is_seen_by(imported), True, "the import is a copy")
    attempt(None, consumer.call(operation, imported))
    consumer.wait(imported)
    fault = Fault("parted", "an in-place operation parts the import from the producer")
    values = consumer.read(imported).tolist()
    check("the producer's values", lent.expected.tolist(), values, fault.through(operation))


def every_operation(survey: Survey, route: Route) -> list[str]:
    marked = (survey.operations.get(mark, []) for mark in ("out-of-place", "in-place"))
    return ["compute", *chain(*marked)]


@rule(
    "aliasing.import.no-stray-write",
    "must",
    SEMANTICS,
    cases="strided",
    vary={"operation": every_operation},
    probes=True,
)
def no_stray_write(consumer: Party, case: Tensor) -> None:
    """Out-of-place operations write nothing lent, and in-place ones only the view's elements."""
    operation = case.options["operation"]
    if operation == "compute" and not consumer.has("compute"):
        raise Inapplicable("the framework has no operations on arrays")
    lent = lend(consumer, case)
    before, elements = observe(lent.memory.tolist()), let("elements", lent.tensor.copy())
    imported = lent.hand_over()
    if operation not in consumer.operations("in-place"):
        consumer.wait(attempt("result", consumer.call(operation, imported)))
    elif tolerate(consumer.call(operation, imported)):
        consumer.wait(imported)
        do(assign(lent.tensor, ..., elements))  # What differs now lies outside the view.
    fault = Fault("stray-write", "an operation writes to memory that is not its own")
    check("the producer's memory", lent.memory.tolist(), before, fault.through(operation))
