"""Makes the arguments of a function: in the reference's memory, or as a framework's own arrays."""

from __future__ import annotations

import ctypes as ct
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from dlconform.adapter import BUFFER, DLPACK, INTERFACE
from dlconform.arrays.comparison import same
from dlconform.arrays.layouts import Shape
from dlconform.cases import calls
from dlconform.cases.model import Case, Native, Tensor, as_tensor, subscript
from dlconform.dtypes import DTYPES
from dlconform.expressions import Expr, Known, Var, assign, evaluate, lift
from dlconform.protocols.dlpack import VERSION
from dlconform.protocols.registry import PROTOCOLS
from dlconform.reference.consumers import managed_in
from dlconform.reference.memory import guarded, write_protect
from dlconform.reference.producers import Interface, describe
from dlconform.scenario.consumed import ConsumedExport
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.framework import Framework
from dlconform.scenario.layout import placed
from dlconform.scenario.reference import inspect
from dlconform.scenario.values import NP

#: The forms in which an array is passed. They are the routes of a function.
NDARRAY, EXPORTER, BUFFER_OBJECT, NATIVE = "ndarray", "__dlpack__", "buffer", "array"
INTERFACE_OBJECT, CAPSULE, LEGACY_CAPSULE = "__array_interface__", "capsule", "legacy capsule"
POINTER, ADDRESS = "DLTensor*", "address of a DLTensor"
POINTERS, CAPSULES = (POINTER, ADDRESS), (CAPSULE, LEGACY_CAPSULE)

#: What lies around and between the elements. No element has this value.
FILL = 99
_MARGIN = 64
#: Samples of more elements are drawn anew, or they would count against the function's memory.
_MOST_KEPT = 2**20


def protocol_of(form: str) -> str:
    """Name the protocol by which a form of argument offers its memory."""
    protocols = {NDARRAY: INTERFACE, INTERFACE_OBJECT: INTERFACE, BUFFER_OBJECT: BUFFER}
    return protocols.get(form, DLPACK)


def sample(dtype: str, shape: Shape, position: int, kind: str = "") -> Expr:
    """Give small whole numbers in no order, so that sums are exact and a misread shows.

    `kind` asks for other values, where the dtype can hold them.
    """
    key = dtype, shape, position, kind
    if math.prod(shape) > _MOST_KEPT:
        return _drawing(*key)
    return Known(lambda: _drawn(*key).copy(), partial(_drawing, *key))


@lru_cache(16)
def _drawn(dtype: str, shape: Shape, position: int, kind: str) -> np.ndarray:
    """Draw the values once for the many cases that only lay them out in another way."""
    return np.asarray(evaluate(_drawing(dtype, shape, position, kind)))


def _drawing(dtype: str, shape: Shape, position: int, kind: str) -> Expr:
    size, code = math.prod(shape), np.dtype(dtype).kind
    if kind in calls.INEXACT and code in "fc":
        return NP.asarray(_fractions(shape, position, kind, code == "c"), dtype)
    values = NP.random.default_rng(position).permutation(size)
    values = (values % 23 if size > 23 else values) + (1 + position)
    if code == "b":
        values = values % 2
    elif code == "c":
        values = values * (1 + 2j)
    if kind == calls.SIGNED and code in "ifc":
        values = values * (values.real % 2 * -2 + 1)
    elif kind == calls.WIDE and code in "iu":
        bits = DTYPES[dtype].bits
        values = values + 2 ** min(bits - 1 - (code == "i"), 40)
    elif kind == calls.SPECIAL and code in "fc":
        values = NP.resize([np.nan, 0.3, -np.inf, 6e4, 0, -1e-4], size)
    return (values if len(shape) == 1 else values.reshape(shape)).astype(dtype)


def _fractions(shape: Shape, position: int, kind: str, imaginary: bool) -> Expr:
    random = NP.random.default_rng(position)
    values = random.random(shape) if kind == calls.FRACTIONS else random.normal(0, 4, shape)
    if kind == calls.WITH_NAN:
        # Of every seven elements one is NaN and one is zero, at other places in each argument.
        factors = np.roll([1, np.nan, 1, 0, 1, 1, 1], position if math.prod(shape) > 2 else -1)
        values = values * NP.resize(factors.tolist(), shape)
    return values * (1 + 2j) if imaginary else values


@dataclass(frozen=True, eq=False)
class Argument:
    """One array that a function is given."""

    case: Case
    #: What is passed, and the variables that keep it alive.
    passed: Expr
    holders: tuple[Var, ...]
    #: Its elements as they are now, and all the memory that they lie in, as NumPy arrays.
    elements: Expr
    memory: Expr
    #: A function that takes the same view of a boolean array shaped like `memory`.
    within: Callable[[Expr], Expr]
    counter: Var | None = None
    #: The `Tripwire` in whose pages it lies, if it does.
    tripwire: Var | None = None


@dataclass(eq=False)
class Supplier(ABC):
    """Makes arguments in one form."""

    ctx: CaseContext
    form: str

    @abstractmethod
    def make(self, name: str, case: Case, position: int, **options: Any) -> Argument:
        """Make the argument that a case describes."""

    @abstractmethod
    def holding(self, name: str, values: Expr, transposed: bool = False) -> Argument:
        """Make a fresh compact argument with these values."""

    def in_context(self, ctx: CaseContext) -> Supplier:
        """Return a supplier of the same form, whose steps go to another context."""
        return replace(self, ctx=ctx)

    def _pointer(self, tensor: Expr) -> Expr:
        address = lift(ct).addressof(tensor)
        return address if self.form == ADDRESS else lift(ct).c_void_p(address)


class ReferenceSupplier(Supplier):
    """Lays arguments out in the reference's memory, with known values all around them."""

    def make(self, name: str, case: Case, position: int, **options: Any) -> Argument:
        kind = case.options.get(calls.VALUES, "")
        values = sample(case.dtype, case.shape, position, kind)
        fill = -FILL if kind == calls.SIGNED and case.type.code != 1 else FILL
        return self.offer(name, self._lay_out(name, as_tensor(case), values, fill), **options)

    def holding(self, name: str, values: Expr, transposed: bool = False) -> Argument:
        array = evaluate(values)
        strides = calls.named_layouts(array.shape)["transposed"] if transposed else None
        case = Tensor(array.dtype.name, array.shape, strides=strides)
        if self.ctx.setup.guard_pages:  # With another fill, so that a read outside it shows.
            return self.offer(name, self._lay_out(name, case, values, 0))
        copy = self.ctx.let(name, values.copy(*(["F"] if transposed else [])), setup=True)
        return self.offer(name, Argument(case, copy, (), copy, copy, lambda mask: mask))

    def relabelled(self, name: str, argument: Argument, dtype: str) -> Argument:
        """Offer a copy of the bytes of a compact argument, as if they had another dtype."""
        start = evaluate(argument.elements).ctypes.data - evaluate(argument.memory).ctypes.data
        raw, case = evaluate(argument.memory).tobytes()[start:], argument.case
        values = np.frombuffer(raw + bytes(16 * case.size), dtype, case.size)
        return self.holding(name, Var("values", values.reshape(case.shape)))

    def _lay_out(self, name: str, case: Tensor, values: Expr, fill: int) -> Argument:
        ctx, itemsize, guard = self.ctx, case.type.itemsize, case.options.get(calls.GUARD)
        # A function that ignores the strides or the dtype then gives a wrong result, and no crash.
        margin = 0 if guard else max(_MARGIN, case.size * max(1, 8 // itemsize))
        lead, after, start = case.placement(margin)
        count = lead + after
        if guard:
            size = (count or 1) * itemsize
            size += -size % 2**16 if guard == "before" else 0
            storage = lift(guarded)(size).view(case.dtype)
            lead += guard == "after" and not count
        else:
            storage = placed(ctx, NP.full(count, fill, case.dtype), start)
        memory = ctx.let(f"{name}_memory", storage, setup=True)

        def view(dtype: str, of: Expr) -> Expr:
            size = DTYPES[dtype].itemsize
            strides = tuple(step * size for step in case.steps)
            return NP.ndarray(case.shape, dtype, of, offset=lead * size, strides=strides)

        tensor = ctx.let(name, view(case.dtype, memory), setup=True)
        ctx.do(assign(tensor, ..., values))
        return Argument(case, tensor, (), tensor, memory, partial(view, "bool"))

    def offer(
        self,
        name: str,
        laid: Argument,
        counter: Callable[[Expr], Expr] | None = None,
        **options: Any,
    ) -> Argument:
        """Wrap a tensor in this form. `counter` builds a release counter from its memory."""
        ctx, case, form = self.ctx, as_tensor(laid.case), self.form
        protocol, watch = PROTOCOLS[protocol_of(form)], options.pop("watch", True)
        if (case.byte_offset or case.null or case.legacy) and protocol.name != DLPACK:
            raise Inapplicable("only DLPack can describe such a tensor")
        if read_only := case.options.get(calls.READ_ONLY):
            if read_only != "flag":
                ctx.do(lift(write_protect)(laid.memory))
            ctx.do(laid.elements.setflags(write=False))
            options["read_only"] = True
        if form in POINTERS:
            return self._described(name, laid)
        count = ctx.let(f"{name}_exports", counter(laid.memory), setup=True) if counter else None
        # For a short script, NumPy's array stands in for any object that has no more to say.
        plain = not (ctx.setup.structs or case.byte_offset or case.null or case.legacy)
        if count is None and (form == NDARRAY or (plain and form not in CAPSULES)):
            return laid
        if form == NDARRAY:
            assert count is not None
            offered = NP.asarray(count.watch(lift(Interface)(laid.elements)))
        else:
            offered = protocol.exporter(laid.elements, case, ctx.device, count, **options)
        if form in CAPSULES:
            if form == LEGACY_CAPSULE and read_only:
                raise Inapplicable("a legacy capsule has no read-only flag")
            if form == CAPSULE and case.legacy:
                raise Inapplicable("this route takes versioned capsules")
            offered = offered.__dlpack__(**{"max_version": VERSION} if form == CAPSULE else {})
        elif form == EXPORTER and count is not None and watch:
            offered = count.watch(offered)
        holder = ctx.let(f"{name}_offer", offered, setup=True)
        return replace(laid, passed=holder, holders=(holder,), counter=count)

    def _described(self, name: str, laid: Argument) -> Argument:
        case = as_tensor(laid.case)
        if case.legacy:
            raise Inapplicable("a DLTensor has no version")
        fields: dict[str, Any] = dict.fromkeys(case.null)
        fields |= {"byte_offset": case.byte_offset} if case.byte_offset else {}
        struct = lift(describe)(laid.elements, case.type.triple, **fields)
        holder = self.ctx.let(f"{name}_struct", struct, setup=True)
        return replace(laid, passed=self._pointer(holder), holders=(holder,))


@dataclass(eq=False)
class FrameworkSupplier(Supplier):
    """Makes a framework's own arrays and views, and passes on only those that it exports right."""

    framework: Framework
    #: Whether the function is to write to them.
    written: bool = False

    def in_context(self, ctx: CaseContext) -> Supplier:
        return replace(self, ctx=ctx, framework=replace(self.framework, ctx=ctx))

    def make(self, name: str, case: Case, position: int, **options: Any) -> Argument:
        values = sample(case.dtype, case.shape, position, case.options.get(calls.VALUES, ""))
        native = case if isinstance(case, Native) else Native(case.dtype, case.shape)
        with self.ctx.preparing():
            return self._argument(name, native, values, vet=True)

    def holding(self, name: str, values: Expr, transposed: bool = False) -> Argument:
        values = values.T if transposed else values
        array = evaluate(values)
        views = (("permute", tuple(range(array.ndim))[::-1]),) if transposed else ()
        native = Native(array.dtype.name, array.shape, views=views)
        with self.ctx.preparing():
            return self._argument(name, native, values.copy())

    def _argument(self, name: str, case: Native, values: Expr, vet: bool = False) -> Argument:
        ctx, framework = self.ctx, self.framework
        if case.dtype not in framework.capabilities.dtypes:
            raise Inapplicable(f"{framework.name} has none of these dtypes")
        try:
            base = ctx.let(name + ("_base" if case.views else ""), framework.call("make", values))
            view: Expr = base
            for kind, how in case.views:
                view = framework.call(kind, view, subscript(how) if kind == "index" else how)
            array = ctx.let(name, view) if case.views else base
            framework.wait(array)
            holders, passed = self._in_form(name, array)
        except Exception:
            raise Inapplicable(f"{framework.name} cannot make or export such an array") from None
        if vet:
            self._vet(array, case.viewed(evaluate(values)))
        holders = (*holders, array, *([base] if base is not array else []))
        elements, memory = framework.read(array), framework.read(base)
        return Argument(case, passed, holders, elements, memory, partial(_viewed, case))

    def _in_form(self, name: str, array: Var) -> tuple[tuple[Var, ...], Expr]:
        if self.form == NATIVE:
            return (), array
        export = self.framework.using(DLPACK).export(array, legacy=self.form == LEGACY_CAPSULE)
        capsule = self.ctx.let(f"{name}_capsule", export)
        if self.form in CAPSULES:
            return (capsule,), capsule
        return (capsule,), self._pointer(lift(managed_in)(capsule).dl_tensor)

    def _vet(self, array: Var, model: np.ndarray) -> None:
        """End the case if the framework gets the array wrong, which is no fault of the function."""
        ctx, framework = self.ctx, self.framework

        def is_right(taken: ConsumedExport) -> bool:
            if not same(ctx.observe(taken.array), model):
                return False
            if not (self.written and model.size) or ctx.observe(taken.read_only):
                return True
            return bool(ctx.observe(taken.is_seen_by(framework, array)))

        ways = (framework.using(name) for name in (DLPACK, BUFFER, INTERFACE))
        answers = [inspect(way, array, is_right) for way in ways if way.export_route]
        if False in answers or not same(ctx.observe(framework.read(array)), model):
            raise Inapplicable(f"{framework.name} itself exports this array wrongly, or as a copy")


def _viewed(case: Native, array: Expr) -> Expr:
    """Take the views of a case with NumPy. Broadcasting reaches no further elements."""
    for kind, argument in case.views:
        if kind == "index":
            array = array[(*subscript(argument), ...)]
        elif kind == "permute":
            array = array.transpose(argument)
    return array
