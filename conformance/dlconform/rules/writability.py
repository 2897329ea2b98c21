"""Whether read-only memory stays read-only, and writable memory writable."""

from __future__ import annotations

from dlconform.adapter import DLPACK, Route
from dlconform.cases.model import Native, Tensor
from dlconform.reference.memory import sees_writes, write_protect
from dlconform.reference.producers import RecordingProducer
from dlconform.rules.definition import (
    mutable_arrays,
    operations,
    read_only_arrays,
    read_only_flag,
    rule,
)
from dlconform.rules.sources import array_api, header, interfaces, pep_3118
from dlconform.scenario.endings import Fault, Inapplicable, Level, Unsupported
from dlconform.scenario.expressions import Lambda, Var, lift
from dlconform.scenario.lent import Lent, lend
from dlconform.scenario.party import Party
from dlconform.scenario.steps import NONE_OF, assume, attempt, check, do, observe, tolerate
from dlconform.scenario.survey import Survey
from dlconform.scenario.taken import Taken, take

FLAG = (
    header("DLPACK_FLAG_BITMASK_READ_ONLY", "1.0"),
    *interfaces("data"),
    pep_3118("The Py_buffer struct: readonly"),
)


def lend_read_only(consumer: Party, case: Tensor) -> Lent:
    if case.legacy:
        raise Inapplicable("a legacy capsule has no read-only flag")
    return lend(consumer, case, read_only=True)


def assume_not_a_copy(taken: Taken, producer: Party, source: Var) -> None:
    """A copy may be writable. Memory that is marked or protected is not written to find out."""
    if not observe(taken.read_only) and not taken.is_write_protected():
        assume(taken.is_seen_by(producer, source), True, "the export is a copy")


@rule("writability.export.flag", "must", *FLAG, cases="arrays", needs=(read_only_arrays,))
def flag(producer: Party, case: Native) -> None:
    """A read-only array is exported as read-only wherever the format can say so.

    For an immutable array, which no source calls read-only, a missing flag is a hazard.
    """
    source = producer.make_read_only(case)
    taken = take(producer, source, case)
    if observe(taken.read_only) is None:
        raise Unsupported("it gives only legacy capsules, which have no read-only flag")
    assume_not_a_copy(taken, producer, source)
    level: Level | None = "hazard" if producer.survey.immutable else None
    fault = Fault("flag-missing", "a read-only array is exported as writable", level)
    check("read-only flag", taken.read_only, True, fault)


@rule(
    "writability.export.unsignalled",
    "hazard",
    cases="arrays",
    protocols=(DLPACK,),
    needs=(read_only_arrays,),
)
def unsignalled(producer: Party, case: Native) -> None:
    """A read-only or immutable array does not leave in a form that cannot say so.

    A legacy capsule is such a form. Its consumer has no way to know that it must not write.
    """
    source = producer.make_read_only(case)
    taken = take(producer, source, case)
    assume_not_a_copy(taken, producer, source)
    fault = Fault("unsignalled", "a read-only or immutable array leaves in a legacy capsule")
    check("read-only flag", taken.read_only, [None], fault, NONE_OF)


@rule("writability.export.needless-read-only", "should", cases="arrays", needs=(mutable_arrays,))
def needless_read_only(producer: Party, case: Native) -> None:
    """Writable memory is not marked read-only, so that an object's protocols agree."""
    taken = take(producer, producer.make(case), case)
    fault = Fault("needless-flag", "a writable array is exported as read-only")
    check("read-only flag", taken.read_only, [True], fault, NONE_OF)


@rule(
    "writability.import.accepts-read-only",
    "should",
    array_api("__dlpack__", "Notes"),
    cases="one-tensor",
    needs=(read_only_flag,),
)
def accepts_read_only(consumer: Party, case: Tensor) -> None:
    """A read-only tensor is accepted."""
    lent = lend_read_only(consumer, case)
    lend(consumer, case).hand_over()  # A route that refuses it writable too is not to blame.
    imported = lent.hand_over(Fault("refused", "a read-only tensor is refused"))
    consumer.check_values(imported, lent.expected)


@rule(
    "writability.import.honours-read-only",
    "hazard",
    cases="tensors",
    vary=operations("in-place"),
    needs=(read_only_flag,),
)
def honours_read_only(consumer: Party, case: Tensor) -> None:
    """A write to a read-only import is refused, or goes to a copy.

    The array API standard tells a consumer that has no read-only arrays to ignore the flag, and
    leaves it to the user not to write. So this breaks no specification. A warning at import
    does not stop the write, and does not count.
    """
    lent = lend_read_only(consumer, case)
    before = observe(lent.tensor.tolist())
    imported = lent.hand_over()
    tolerate(consumer.call(case.options["operation"], imported))
    consumer.wait(imported)
    summary = "an in-place operation writes to read-only memory"
    if consumer.protocol == DLPACK:
        summary += " (a consumer without read-only arrays is told to ignore the flag)"
    check("the producer's values", lent.tensor.tolist(), before, Fault("written", summary))


@rule(
    "writability.import.keeps-writable",
    "should",
    cases="one-tensor",
    vary=operations("in-place"),
    needs=(read_only_flag,),
)
def keeps_writable(consumer: Party, case: Tensor) -> None:
    """A tensor that is marked writable stays writable in a framework with mutable arrays."""
    if case.legacy:
        raise Inapplicable("a legacy capsule does not say that it is writable")
    lent = lend(consumer, case, producer=RecordingProducer)
    imported = lent.hand_over()
    if consumer.protocol == DLPACK and not observe(lent.producer.keywords.get("max_version")):
        raise Unsupported("it asks only for legacy capsules")
    fault = Fault("read-only", "a writable tensor arrives read-only")
    attempt(None, consumer.call(case.options["operation"], imported), fault)


@rule(
    "writability.import.protected-pages",
    "must",
    *FLAG,
    cases="tensors",
    needs=(read_only_flag,),
    memory="host",
)
def protected_pages(consumer: Party, case: Tensor) -> None:
    """Importing, reading and computing on write-protected pages does not fault."""
    lent = lend_read_only(consumer, case)
    do(lift(write_protect)(lent.memory))
    imported = lent.hand_over()
    consumer.check_values(imported, lent.expected)
    consumer.check_computed(imported, lent.expected)


def ways_out(survey: Survey, route: Route) -> list[tuple[str, bool]]:
    """Each export route, and `__dlpack__` again with no `max_version`."""
    names = [out.name for out in survey.routes if out.side == "export"]
    return [(name, False) for name in names] + [("__dlpack__", True)] * ("__dlpack__" in names)


@rule(
    "writability.import.re-export",
    "hazard",
    cases="one-tensor",
    vary={"route, legacy": ways_out},
    needs=(read_only_flag,),
)
def re_export(consumer: Party, case: Tensor) -> None:
    """Read-only memory is still read-only when it is exported again, by any protocol."""
    name, legacy = case.options["route, legacy"]
    routes = consumer.survey.routes
    exporter = consumer.through(next(r for r in routes if (r.side, r.name) == ("export", name)))
    lent = lend_read_only(consumer, case)
    taken = take(exporter, lent.hand_over(), legacy=legacy)
    shared = lift(sees_writes)(taken.array, Lambda(lent.tensor.copy()))
    assume(shared, True, "what is exported again is a copy")
    fault = Fault("flag-lost", "read-only memory is exported again without the flag")
    check("read-only flag", taken.read_only, True, fault)
