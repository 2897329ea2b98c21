"""A framework as a participant: its adapter, and the routes that are under test."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from dlconform.adapter import ARRAY_METHOD, DLPACK, Adapter, CannotExpress, Route
from dlconform.cases.model import Case, Native, subscript
from dlconform.dtypes import DTYPES
from dlconform.expressions import Announced, Expr, Guarded, Var, evaluate, lift, together
from dlconform.protocols.base import ExchangeProtocol
from dlconform.protocols.dlpack import VERSION
from dlconform.protocols.registry import PROTOCOLS
from dlconform.reference.memory import aligned, is_promoted, same_values
from dlconform.reference.producers import CapsuleHolder
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable, Refused, Unsupported
from dlconform.scenario.faults import SOURCE_CHANGED, WRONG_SHAPE, WRONG_VALUES, Fault
from dlconform.scenario.participants import Consumer, Producer
from dlconform.scenario.refusals import is_the_frameworks, refusal_of
from dlconform.scenario.slips import acquit_if_adapters
from dlconform.scenario.steps import Purpose
from dlconform.scenario.text import show
from dlconform.scenario.usability import OPERATION_MARKS, USES, AcceptedImport, unusable
from dlconform.scenario.values import NP, check_elements, values_of, viewed_values

#: Whether each framework's `__dlpack__` has the keyword `max_version`, once that has been tried.
_takes_max_version: dict[str, bool] = {}
_AS_A_VECTOR = "it arrives as a vector with its value kept, since the library has no such arrays"


def _not_made(error: Exception) -> NoReturn:
    """End a case whose array the framework cannot make. Nothing is under test yet."""
    raise Inapplicable(f"the framework has no such array: {show(error)}") from None


@dataclass(eq=False)
class Framework(Producer, Consumer):
    """A real framework. A case that needs a role or a method that it lacks is inapplicable."""

    ctx: CaseContext
    name: str
    adapter: Adapter
    capabilities: Capabilities
    protocol: ExchangeProtocol
    #: Each is None if the framework has no such route by this protocol.
    export_route: Route | None = None
    import_route: Route | None = None
    #: Whether a consumer is shown only the protocol under test, and not the array itself.
    isolating: bool = False

    def through(self, route: Route) -> Framework:
        """Return the same framework, using another route."""
        same = self.using(route.protocol)
        if route.side == "export":
            return replace(same, export_route=route)
        return replace(same, import_route=route)

    def using(self, protocol: str) -> Framework:
        """Return the same framework, using its usual routes for another protocol."""
        if protocol == self.protocol.name:
            return self
        out, into = (self.capabilities.route(side, protocol) for side in ("export", "import"))
        return replace(self, protocol=PROTOCOLS[protocol], export_route=out, import_route=into)

    def isolated(self) -> Framework:
        """Return the same framework, showing its consumers only the protocol under test."""
        return replace(self, isolating=True)

    def using_any(self) -> Framework:
        """Return the same framework, using DLPack or else the first protocol that it exports by."""
        ways = [route.protocol for route in self.capabilities.routes if route.side == "export"]
        return self.using(DLPACK if DLPACK in ways or not ways else ways[0])

    def has(self, method: str) -> bool:
        """Say whether the adapter has this optional method, and it can be used here."""
        return method in self.capabilities.methods

    def call(self, method: str, *args: Any, **keywords: Any) -> Expr:
        """Give the expression that calls a method of the adapter."""
        if method in ("make", "read") and not self.has(method):
            raise Inapplicable(f"the adapter of {self.name} has no `{method}`")
        function = lift(getattr(self.adapter, method))
        if self.ctx.confirming and self._is_operation(method):
            function = Announced(
                getattr(self.adapter, method), self.ctx.in_operation, (self.name, method)
            )
        if method in USES and isinstance(args[0], Var) and args[0]._name in self.ctx.imports:
            return Guarded(function, args, partial(self._judge_exception, method, args[0]))
        return function(*args, **keywords)

    def _is_operation(self, method: str) -> bool:
        marked = (self.operations(mark) for mark in OPERATION_MARKS)
        return method in (*USES, "meaning") or any(method in names for names in marked)

    def _judge_exception(self, method: str, imported: Var, error: Exception) -> None:
        """Report an accepted import that cannot be used, unless a native array fares no better."""
        accepted = self.ctx.imports[imported._name]
        if not is_the_frameworks(error):
            return
        if accepted.dtype not in self.capabilities.dtypes and self.has("make"):
            if method == "compute":
                return  # That is a refusal: it may lack kernels for the dtype.
            raise Inapplicable(f"{self.name} has no array of this dtype to compare with") from error
        if accepted.twin_works(self.adapter, method, evaluate(imported)):
            acquit_if_adapters(error)
            fault = unusable(USES["compute" if accepted.computed else method])
            self.ctx.fail_last_step(fault, show(error))

    def operations(self, mark: str) -> list[str]:
        """Name the adapter's methods that have this mark."""
        return self.capabilities.operations.get(mark, [])

    def _require_present(self, route: Route) -> None:
        """End a case that comes, by whatever way, to a route which the installed release lacks."""
        if why := self.capabilities.why_lacking(route):
            raise Inapplicable(f"{self.name} lacks this route: {why}")

    # The framework's own arrays

    def new(self, case: Case, *, at: int | None = None) -> Expr:
        """Give the expression for the array of the case, before any views are taken.

        With `at`, the values that it is given start that many bytes past an aligned address.
        """
        if case.dtype not in self.capabilities.dtypes:
            raise Inapplicable(f"{self.name} has none of these dtypes")
        if not self.capabilities.limits.has_rank(case.shape):
            raise Inapplicable(f"{self.name} has no arrays of this rank")
        values, source = values_of(case), case.source if isinstance(case, Native) else ""
        if at is not None or (source and self.ctx.setup.aligned):  # A source may wrap the values.
            values = lift(aligned)(values, *([at] if at else []))
        if source:
            if source not in self.operations("source"):
                raise Inapplicable(f"{self.name} has no such source of arrays")
            return Guarded(lift(getattr(self.adapter, source)), (values,), _not_made)
        if case.type.exotic:
            return self.call("make_bits", values, case.dtype)
        if not case.size and self.has("make"):  # A release may lack some empty shapes.
            return Guarded(lift(self.adapter.make), (values,), _not_made)
        return self.call("make", values)

    def make(self, case: Case, base: Expr | None = None) -> Var:
        """Make the array of the case and take its views. No other variable holds their base."""
        array = self.new(case) if base is None else base
        views = case.views if isinstance(case, Native) else ()
        if not all(self.has(kind) for kind, _ in views):
            raise Inapplicable(f"{self.name} has no such view")
        if case.read_only and not self.has("freeze"):
            raise Inapplicable(f"{self.name} cannot make an array read-only")
        source = self.ctx.let("source", self.viewed(array, case), setup=True)
        self._finish(source, "made")
        if isinstance(case, Native) and (views or case.source):
            self._assume_as_modelled(source, case)
        if case.read_only:
            self.ctx.do(Guarded(lift(self.adapter.freeze), (source,), _not_made))
        return source

    def viewed(self, array: Expr, case: Case) -> Expr:
        """Give the expression that takes the views of the case."""
        for kind, argument in case.views if isinstance(case, Native) else ():
            argument = subscript(argument) if kind == "index" else argument
            array = Guarded(lift(getattr(self.adapter, kind)), (array, argument), _not_made)
        return array

    def make_by(self, method: str, case: Case) -> Var:
        """Have a method of the adapter make whatever it makes of the values of the case."""
        if not self.has("make") or case.dtype not in self.capabilities.dtypes:
            raise Inapplicable(f"{self.name} has none of these dtypes")
        if not self.capabilities.limits.has_rank(case.shape):
            raise Inapplicable(f"{self.name} has no arrays of this rank")
        values = lift(aligned)(values_of(case)) if self.ctx.setup.aligned else values_of(case)
        making = Guarded(lift(getattr(self.adapter, method)), (values,), _not_made)
        return self.ctx.let("source", making, setup=True)

    def _assume_as_modelled(self, source: Var, case: Native) -> None:
        """End the case if the framework takes a view unlike NumPy, or converts the dtype."""
        try:
            found = self.ctx.observe(together(self.shape(source), self.call("dtype", source)))
        except Exception as error:
            _not_made(error)
        if found != (case.final_shape, case.dtype):
            raise Inapplicable(f"{self.name} has no such array")
        if case.source and self.has("read"):
            # Reading may settle a lazy array, so a twin is read in its place.
            made = lift(same_values)(self.read(self.new(case)), values_of(case))
            if not self.ctx.observe(made):
                raise Inapplicable(f"{case.source} does not give the array these values")

    def make_read_only(self, case: Case, base: Expr | None = None) -> Var:
        """Make the case's array, and freeze it if the adapter has a way to."""
        return self.make(replace(case, read_only=self.has("freeze")), base)

    def derive(self, operation: str, source: Var, *arguments: Any) -> Var:
        """Make the unusual array that the adapter's `operation` gives for `source`."""
        try:
            return self.ctx.let("unusual", self.call(operation, source, *arguments), setup=True)
        except Exception:
            raise Inapplicable(f"{operation} does not apply to this array") from None

    def shape(self, source: Expr) -> Expr:
        return self.call("shape", source)

    def read(self, imported: Expr, dtype: str = "float32") -> Expr:
        return self.call("read_bits" if DTYPES[dtype].exotic else "read", imported)

    def wait(self, array: Expr, stage: str = "exchanged", purpose: Purpose = Purpose.WAIT) -> None:
        """Wait for the framework's pending work on `array`, on the thread that has begun it."""
        if self.has("wait"):
            self.ctx.do(
                self.call("wait", array), thread=self.ctx.thread_for(stage), purpose=purpose
            )

    def _finish(self, array: Expr, stage: str) -> None:
        """Wait if the case has two threads. A library may tie pending work to its thread."""
        if self.ctx.other_thread:
            self.wait(array, stage)

    def sample(self) -> Expr:
        """Give some array. Making one also gives the framework a turn to release things late."""
        limits = self.capabilities.limits
        return self.call("make", NP.zeros(limits.shape_for((1,)), limits.dtype))

    def array_type(self) -> Expr:
        """Return the expression for the class of the framework's arrays."""
        return lift(type)(self.sample())

    def churn(self, case: Case) -> None:
        """Have the framework's allocator reuse whatever it believes to be free."""
        self.ctx.collect()
        capabilities = self.capabilities
        dtype = case.dtype if case.dtype in capabilities.dtypes else capabilities.limits.dtype
        for _ in range(2 if self.has("make") else 0):
            zeros = self.call("make", NP.zeros(case.shape, dtype))
            self.wait(self.ctx.let("other", zeros, purpose=Purpose.REUSE), "", Purpose.REUSE)

    # Exporting

    def export(self, source: Expr, *, legacy: bool = False, **keywords: Any) -> Expr:
        """Give what the export route returns: a capsule, or an object that has the protocol."""
        route = self.export_route
        if route is None:
            raise Inapplicable(f"{self.name} cannot export by {self.protocol.name}")
        self._require_present(route)
        if not route.method:
            return self.protocol.export(source)
        negotiates = self.protocol.has_legacy_form and route.method == self.protocol.export_method
        if negotiates and not legacy and self.takes_max_version():
            keywords = {"max_version": VERSION, **keywords}
        return self.call(route.method, source, **keywords)

    def takes_max_version(self) -> bool:
        """Say whether `__dlpack__` accepts `max_version`. Each worker asks only once."""
        if self.name not in _takes_max_version:
            try:
                self.ctx.observe(self.sample().__dlpack__(max_version=VERSION))
                _takes_max_version[self.name] = True
            except Exception as error:
                _takes_max_version[self.name] = not isinstance(error, TypeError)
        return _takes_max_version[self.name]

    def offering(self, source: Expr, route: Route) -> Expr:
        """Give `source` as a user would pass it to the route, unless this is `isolating`."""
        if self.export_route is None or not self.export_route.connects_to(route):
            raise Inapplicable(f"{self.name} has no {self.protocol.name} export for {route.name}")
        if route.bare:
            return self.export(source, legacy=route.form == "legacy-capsule")
        if self.export_route.bare:
            return lift(CapsuleHolder)(self.export(source))
        standard = self.export_route.method in ("", self.protocol.export_method)
        if standard and isinstance(source, Var) and source._bound:
            self.require_expressible(source)
        offer = source if standard else self.export(source)
        if self.isolating:
            offer = self.protocol.isolate(source, self.export(source), route)
        return NP.asarray(offer) if route.form == "ndarray" else offer

    def require_expressible(self, source: Expr) -> None:
        """End the case if the adapter's own `export_array` says that this array has no such form.

        A consumer calls `__array__` itself, and so would never meet that method. An offer of a
        variable asks by itself. A rule that exchanges only temporaries must ask.
        """
        own = type(self.adapter).export_array is not Adapter.export_array
        if own and self.protocol.name == ARRAY_METHOD:
            refusal_of(lambda: self.ctx.observe(self.export(source)))

    # Importing

    @property
    def way_in(self) -> Route:
        if self.import_route is None:
            raise Inapplicable(f"{self.name} cannot import by {self.protocol.name}")
        self._require_present(self.import_route)
        return self.import_route

    @property
    def takes_bytes(self) -> bool:
        """Whether the import route takes plain bytes, and so must be told the dtype."""
        return self.import_route is not None and self.import_route.form == "bytes"

    def require_keyword(self, name: str) -> None:
        """End the case as unsupported unless the import route has this keyword."""
        if name not in self.way_in.keywords:
            raise Unsupported(f"this route has no `{name}` keyword")

    def importing(self, offer: Expr, dtype: str, shape: Any, /, **keywords: Any) -> Expr:
        route = self.way_in
        if not route.method:
            return self.protocol.import_into(self.array_type(), offer)
        if route.form == "bytes":
            if dtype not in self.capabilities.dtypes:
                raise Inapplicable(f"{self.name} has none of these dtypes")
            return self.call(route.method, offer, dtype, **keywords)
        if route.use in ("calls", "borrows"):
            return self.call(route.method, offer, dtype, shape, **keywords)
        return self.call(route.method, offer, **keywords)

    def accept(self, importing: Expr, dtype: str | None, refusal: Fault | None = None) -> Var:
        """Run an import. With no `dtype`, no array of the framework's own is like it."""
        imported = self.ctx.attempt("imported", importing, refusal)
        if dtype is not None:
            self.ctx.imports[imported._name] = AcceptedImport(dtype, self.ctx.traits)
            self._finish(imported, "exchanged")
            if not self.capabilities.limits.has_rank(self.ctx.shape):
                promoted = lift(is_promoted)(self.shape(imported), self.ctx.shape)
                self.ctx.assume(promoted, False, "it lacks this rank, and adds axes of extent 1")
        return imported

    # Checking an import

    def shaped(self, expected: Expr) -> Expr:
        """Give `expected` as an import must show it. A route that takes bytes is told no shape."""
        return expected.ravel() if self.takes_bytes else expected

    def check_values(self, array: Var, expected: Expr, fault: Fault = WRONG_VALUES) -> None:
        """Check the shape and the values of an import."""
        values = evaluate(expected)
        if self.takes_bytes:  # Given a real array, such a route is free to keep its shape.
            self.ctx.check("size", lift(math).prod(self.shape(array)), values.size, WRONG_SHAPE)
        else:
            misshapen = WRONG_SHAPE
            if not values.ndim and self._is_its_nearest_to_a_scalar(array, values):
                misshapen = replace(WRONG_SHAPE, summary=_AS_A_VECTOR, level="should", manner=None)
            self.ctx.check("shape", self.shape(array), values.shape, misshapen)
        check_elements(self.ctx, "values", self.shaped(self.read(array)), expected, fault)

    def _is_its_nearest_to_a_scalar(self, array: Var, value: np.ndarray) -> bool:
        """Say whether it is a vector of this one value, in a library that has no 0-d arrays."""
        if tuple(self.ctx.observe(self.shape(array))) != (1,) or not self.has("make"):
            return False
        try:
            refusal_of(lambda: self.ctx.observe(self.call("make", NP.zeros((), value.dtype.name))))
        except CannotExpress:
            return same_values(self.ctx.observe(self.read(array)), value.ravel())
        return False

    def check_unchanged(self, source: Var, case: Native) -> None:
        """Check that an exchange has left its source as it was."""
        if self.has("read"):
            fault = SOURCE_CHANGED
            self.ctx.check("the source's shape", self.shape(source), case.final_shape, fault)
            found = self.read(source)
            check_elements(self.ctx, "values in the source", found, viewed_values(case), fault)

    def computed(self, array: Var) -> Var | None:
        """Compute on an import, since some faults show only then. None says that it cannot."""
        if not self.has("compute"):
            return None
        try:
            result = self.ctx.attempt("result", self.call("compute", array))
        except Refused:
            return None  # It has no such kernel for arrays of its own either.
        if accepted := self.ctx.imports.get(array._name):
            self.ctx.imports[result._name] = replace(accepted, computed=True)
        self._finish(result, "exchanged")
        return result

    def check_computed(self, array: Var, expected: Expr) -> None:
        """Check the result of a computation on an import."""
        if (result := self.computed(array)) is not None:
            found = self.shaped(self.read(result))
            check_elements(self.ctx, "values + 1", found, expected + 1, WRONG_VALUES)
