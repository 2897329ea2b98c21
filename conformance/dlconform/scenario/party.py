"""A framework as a rule sees it: its adapter, and the routes under test."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from dlconform.adapter import BUFFER, CPU, DLPACK, TABLE, Adapter, CannotExpress, Route, implements
from dlconform.cases.model import Case, Native, subscript
from dlconform.dtypes import DTYPES
from dlconform.reference.cuda import device_bytes_in_use, driver
from dlconform.reference.memory import aligned, poison_freed_memory
from dlconform.reference.process import leak_per_call
from dlconform.reference.producers import CapsuleHolder, OnlyDLPack
from dlconform.reference.table import table_import
from dlconform.scenario.endings import (
    WRONG_SHAPE,
    WRONG_VALUES,
    Ending,
    Fault,
    Inapplicable,
    Refused,
)
from dlconform.scenario.expressions import Expr, Lambda, Var, evaluate, lift, together
from dlconform.scenario.messages import tidy
from dlconform.scenario.steps import attempt, check, collect, do, let, observe
from dlconform.scenario.survey import Survey
from dlconform.scenario.values import NP, values_of

#: The DLPack version of the reference peer.
VERSION = (1, 4)


@dataclass(frozen=True)
class Party:
    name: str
    adapter: Adapter
    survey: Survey
    protocol: str
    #: None if the framework has no way out, or no way in, by this protocol.
    export_route: Route | None
    import_route: Route | None

    def through(self, route: Route) -> Party:
        """The same framework, by another route."""
        side = {f"{route.side}_route": route}
        return replace(self.using(route.protocol), **side)  # type: ignore[arg-type]

    def using(self, protocol: str) -> Party:
        """The same framework, by its first routes for `protocol`."""
        if protocol == self.protocol:
            return self
        out, into = (self.survey.routes_for(side, protocol) for side in ("export", "import"))
        routes = next(iter(out), None), next(iter(into), None)
        return Party(self.name, self.adapter, self.survey, protocol, *routes)

    def using_any(self) -> Party:
        """The same framework, by its first way out. That is DLPack if it has it."""
        ways = [route for route in self.survey.routes if route.side == "export"]
        by_dlpack = not ways or any(route.protocol == DLPACK for route in ways)
        return self.using(DLPACK if by_dlpack else ways[0].protocol)

    @property
    def takes_bytes(self) -> bool:
        return self.import_route is not None and self.import_route.carrier == "bytes"

    def has(self, method: str) -> bool:
        return implements(self.adapter, method) and method not in self.survey.left_out

    @property
    def on_device(self) -> bool:
        return self.survey.device != CPU

    @property
    def device_type(self) -> int:
        """kDLCUDA or kDLCPU."""
        return 2 if self.on_device else 1

    def call(self, method: str, *args: Any, **keywords: Any) -> Expr:
        return lift(getattr(self.adapter, method))(*args, **keywords)

    def operations(self, mark: str) -> list[str]:
        return self.survey.operations.get(mark, [])

    # Native arrays

    def new(self, case: Case, *, align: bool = False) -> Expr:
        """An expression for the array of the case, before any views."""
        if case.dtype not in self.survey.dtypes:
            raise Inapplicable(f"{self.name} has none of these dtypes")
        values = values_of(case)
        if align and self.adapter.keeps_values:
            values = lift(aligned)(values)
        if case.type.exotic:
            return self.call("make_bits", values, case.dtype)
        return self.call("make", values)

    def make(self, case: Case, *, align: bool = False) -> Var:
        """The array of the case, with its views taken. No other variable holds its base."""
        array = self.new(case, align=align)
        views = case.views if isinstance(case, Native) else ()
        for kind, argument in views:
            array = self.call(kind, array, subscript(argument) if kind == "index" else argument)
        if not views:
            return let("source", array, setup=True)
        try:
            return let("source", array, setup=True)
        except Exception:
            raise Inapplicable(f"{self.name} has no such view") from None

    def make_read_only(self, case: Case, *, align: bool = False) -> Var:
        source = self.make(case, align=align)
        if self.has("freeze"):
            do(self.call("freeze", source))
        return source

    def derive(self, operation: str, source: Var) -> Var:
        """The unusual array that the adapter's `operation` makes of `source`."""
        try:
            return let("unusual", self.call(operation, source), setup=True)
        except Exception:
            raise Inapplicable(f"{operation} does not apply to this array") from None

    def read(self, array: Expr, dtype: str = "float32") -> Expr:
        return self.call("read_bits" if DTYPES[dtype].exotic else "read", array)

    def wait(self, array: Expr) -> None:
        if self.has("wait"):
            do(self.call("wait", array))

    def sample(self) -> Expr:
        """Some array. Making one also gives the framework a turn to carry out late releases."""
        return self.call("make", NP.zeros(1, "float32"))

    def churn(self, case: Case) -> None:
        """Have the framework's allocator reuse whatever it believes to be free."""
        collect()
        for _ in range(2):
            self.wait(let("other", self.call("make", NP.zeros(case.shape, case.dtype))))

    def poison_freed_memory(self) -> None:
        do(lift(poison_freed_memory)())

    def leak_per_call(self, action: Expr, calls: int, allowed: int) -> Expr:
        if not self.on_device:
            return lift(leak_per_call)(Lambda(action), calls, allowed)
        # Memory that waits for pending work is not leaked.
        finished = Lambda(together(action, lift(driver)("cuCtxSynchronize")))
        return lift(leak_per_call)(finished, calls, allowed, lift(device_bytes_in_use))

    # Exchange

    def export(self, source: Expr, *, legacy: bool = False, **keywords: Any) -> Expr:
        """What the export route gives: a capsule, or an object with the protocol."""
        route = self.export_route
        if route is None:
            raise Inapplicable(f"{self.name} cannot export by {self.protocol}")
        if route.method == "export_dlpack" and not legacy and self.takes_max_version():
            keywords = {"max_version": VERSION, **keywords}
        return self.call(route.method, source, **keywords)

    def takes_max_version(self) -> bool:
        known = vars(self.adapter)
        if "_takes_max_version" not in known:
            try:
                observe(self.sample().__dlpack__(max_version=VERSION))
                known["_takes_max_version"] = True
            except Exception as error:
                known["_takes_max_version"] = not isinstance(error, TypeError)
        return bool(known["_takes_max_version"])

    def importing(self, offer: Expr, dtype: str, shape: Any, **keywords: Any) -> Expr:
        """An expression that imports `offer`, which is in the form that the route takes."""
        route = self.import_route
        if route is None:
            raise Inapplicable(f"{self.name} cannot import by {self.protocol}")
        if route.protocol == TABLE:
            return lift(table_import)(self.array_type(), offer)
        if route.carrier == "bytes":
            if dtype not in self.survey.dtypes:
                raise Inapplicable(f"{self.name} has none of these dtypes")
            return self.call(route.method, offer, dtype, **keywords)
        if route.use in ("calls", "borrows"):
            return self.call(route.method, offer, dtype, shape, **keywords)
        return self.call(route.method, offer, **keywords)

    def array_type(self) -> Expr:
        return lift(type)(self.sample())

    def unwrap(self, exporter: Expr) -> Expr:
        """An object with the protocol, in the form that the import route takes."""
        carrier = self.import_route.carrier if self.import_route else "object"
        if carrier == "ndarray":
            return NP.asarray(exporter)
        if carrier == "legacy-capsule":
            return exporter.__dlpack__()
        return exporter.__dlpack__(max_version=VERSION) if carrier == "capsule" else exporter

    def receiving(self, producer: Party, source: Expr, dtype: str) -> Expr:
        """An expression that brings `source` over from `producer`, showing one protocol only."""
        out, into = producer.export_route, self.import_route
        if out is None or into is None or not connects(out, into):
            raise Inapplicable(f"{producer.name} has no route to {self.name} by {self.protocol}")
        if into.bare:
            offer = producer.export(source, legacy=into.carrier == "legacy-capsule")
        elif out.bare:
            offer = lift(CapsuleHolder)(producer.export(source))
        elif self.protocol == DLPACK:
            offer = lift(OnlyDLPack)(source) if into.carrier == "any-object" else source
        elif self.protocol == BUFFER:
            offer = lift(memoryview)(producer.export(source))
        else:
            offer = self.unwrap(producer.export(source))
        return self.importing(offer, dtype, producer.call("shape", source))

    def receive(self, producer: Party, source: Var, dtype: str) -> Var:
        imported = attempt("imported", self.receiving(producer, source, dtype))
        self.wait(imported)
        return imported

    # Checks

    def shaped(self, expected: Expr) -> Expr:
        """`expected` as an import must show it. A route that takes bytes is told no shape."""
        return expected.ravel() if self.takes_bytes else expected

    def check_values(self, array: Var, expected: Expr, fault: Fault = WRONG_VALUES) -> None:
        values = evaluate(expected)
        check("shape", self.call("shape", array), values.shape, WRONG_SHAPE)
        try:
            check("values", self.read(array).tolist(), values.tolist(), fault)
        except (Ending, CannotExpress):
            raise
        except Exception as error:
            # Where an array of its own with these values can be read, this is a late refusal.
            observe(self.read(self.call("make", expected.copy())))
            raise Refused(tidy(f"when read, {type(error).__name__}: {error}")) from None

    def check_computed(self, array: Var, expected: Expr) -> None:
        """Some faults show only at the first computation."""
        if not self.has("compute"):
            return
        values = evaluate(expected)
        try:
            result = attempt("result", self.call("compute", array))
        except Refused:
            if self._computes_on(self.call("make", expected.copy())):
                raise
            return  # It has no such kernel for arrays of its own either.
        check("values + 1", self.read(result).tolist(), (values + 1).tolist(), WRONG_VALUES)

    def _computes_on(self, array: Expr) -> bool:
        try:
            observe(self.call("compute", array))
        except Exception:
            return False
        return True


def fits(out: Route, into: Route) -> bool:
    """Whether a user can connect the two. A bare capsule goes only where one is taken."""
    if out.carrier == "capsule":
        return into.carrier == "capsule"
    return into.bare or not out.bare


def connects(out: Route, into: Route) -> bool:
    """As `fits`, for a user who will also put a legacy capsule into an object of their own."""
    return fits(out, into) or out.carrier == "legacy-capsule"
