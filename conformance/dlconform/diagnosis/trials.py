"""Runs one recipe on one array in a fork, and judges what comes of it."""

from __future__ import annotations

import ctypes
import gc
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dlconform.adapter import Adapter, CannotExpress, implements, marks_of
from dlconform.diagnosis.elements import HUGE, Elements, without_subnormals
from dlconform.diagnosis.exports import open_exports
from dlconform.diagnosis.function import CallableAdapter
from dlconform.diagnosis.inspected import InspectedArray, ending
from dlconform.diagnosis.model import NoArray, TrialResult
from dlconform.diagnosis.readers import by_adapter, result_reader
from dlconform.diagnosis.recipes import Destination, Recipe
from dlconform.dtypes import ARITHMETIC, DTYPES
from dlconform.reference.memory import poison_freed_memory
from dlconform.scenario.text import show
from dlconform.system import pages
from dlconform.system.death import Died
from dlconform_reports.outcomes import rank

#: Up to this many bytes, freed memory is overwritten, and a copy is made many times.
_SMALL = 2**22
#: From this many bytes on, glibc maps each allocation anew, always at the same offset in a page.
_MAPPED = 2**25


def run_trial(
    inspected: InspectedArray, destination: Destination, recipe: Recipe, *, once: bool = False
) -> TrialResult:
    """Convert the array in a fork, which may crash or hang. With `once`, no copy is repeated."""
    spans = inspected.spans

    def work() -> TrialResult:
        for span in spans:
            pages.seal(span)
        return _Exchange(inspected, destination.adapter(), recipe, inspected.get()).run(once)

    try:
        return inspected.isolation.fork(work)
    except Died as death:
        died = TrialResult("crashed", ending(death))
        return replace(died, hung=death.hung, out_of_memory=death.out_of_memory)


@dataclass
class _Exchange:
    inspected: InspectedArray
    adapter: Adapter
    recipe: Recipe
    x: Any

    def __post_init__(self) -> None:
        self.own = self.inspected.reader(self.x) if self.inspected.reader else None
        self.size = self.own.array.nbytes if self.own else 0
        #: The values are kept, where that is cheap, in case the consumer writes to its input.
        self.wanted = self.own
        if self.own and self.size <= _MAPPED and not self.own.array.dtype.names:
            self.wanted = replace(self.own, array=self.own.array.copy())
        usual = result_reader(self.adapter, huge=self.size > HUGE)
        self.read = self.inspected.result_reader or usual

    def run(self, once: bool) -> TrialResult:
        """Convert the array. A copy is made again and again, so that no address decides."""
        if self.size <= _MAPPED:
            poison_freed_memory()
        kept: list[object] = []
        worst = self._once(kept)
        repeatable = all(each.repeatable for each in self.inspected.exports.values())
        if once or worst.outcome != "copied" or not repeatable:
            return worst
        for count in range(16 if self.size <= _SMALL else 4 if self.size <= _MAPPED else 0):
            # These take the block that was just freed, and shift the next one.
            kept += np.empty(self.size, "uint8"), np.empty(self.size + 1024 + 16 * count, "uint8")
            worst = max(worst, self._once(kept, again=True), key=lambda each: rank(each.outcome))
        return worst

    def _once(self, kept: list[object], again: bool = False) -> TrialResult:
        self._spoil_free_memory()
        try:
            if not again:
                self.convert = self.recipe.compiled(self.adapter)
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always")
                kept.append(result := self.convert(self.x))
        except Exception as error:
            return TrialResult("refused", show(error))
        gc.collect()
        self._spoil_free_memory()
        with self._context():
            judged = self._judge(result, again)
        return replace(judged, warning=show(warned[0].message) if warned else "")

    def _context(self) -> Any:
        context = self.recipe.context
        return eval(context, self.convert.__globals__) if context else nullcontext()

    def _spoil_free_memory(self) -> None:
        """Overwrite NumPy's cache of small blocks, so that stale memory never reads right."""
        if self.size <= _SMALL:
            _ = [np.full(self.size, 0xA5, "uint8") for _ in range(8)]

    def _judge(self, result: Any, again: bool) -> TrialResult:
        if not self.inspected.on_host and (on_device := self._judge_by_address(result)):
            return on_device
        try:
            found = self.read(result)
        except NoArray:
            return TrialResult("accepted", f"the result, a {type(result).__name__}, is no array")
        except CannotExpress as error:  # The call has raised nothing, so this is no refusal.
            return TrialResult("wrong", f"the result is no array of numbers: {error}")
        except Exception as error:
            return self._judge_unreadable(result, error)
        if self.wanted is None:
            faults = [e.message for e in self.inspected.exports.values() if e.has_values is False]
            if found.dtype == "object" and not found.array.ndim and found.array.item() is self.x:
                faults.append("the result is x itself, boxed in an array of one object")
            return TrialResult("wrong", faults[0]) if faults else TrialResult("accepted")
        outcome, message = self._compare(found, self.wanted)
        dtype, first = found.dtype, found.first() if found.array.size else b""
        unreadable = found.adapter_error
        del found
        if not outcome:
            outcome, message = self._compute(result, self.wanted, dtype)
        if not outcome and not again and unreadable and self._should_be_readable(result, dtype):
            outcome, message = "refused", f"reading the result raises {unreadable}"
        # Integers with a null among them are held as objects, in which no write would show.
        boxed = self.wanted.any_dtype and self.wanted.array.dtype.hasobject
        if not outcome and (boxed or not first):
            outcome = "accepted"
        if not outcome:
            outcome = "shared" if not again and self._shares(result, first) else "copied"
        return TrialResult(outcome, message, dtype)

    def _judge_unreadable(self, result: Any, error: Exception) -> TrialResult:
        """Call the exception a refusal only if the result can do no harm."""
        if implements(self.adapter, "compute") and self.size <= HUGE:
            with suppress(Exception):  # A kernel may die where a read has only raised.
                self.adapter.compute(result)
        if fault := next(filter(None, (each.fault() for each in open_exports(result))), ""):
            return TrialResult("wrong", f"the result holds no values: {fault}")
        return TrialResult("refused", f"the result cannot be read: {show(error)}")

    def _judge_by_address(self, result: Any) -> TrialResult | None:
        """Judge what became of device memory without reading it, unless it reached the host."""
        memory = self.inspected.memory
        source = next(open_exports(self.x, [memory.protocol] if memory else []), None)
        arrived = next(open_exports(result), None)
        if arrived is None or source is None:
            return TrialResult("accepted")
        same = arrived.export.address == source.export.address
        if not arrived.export.on_host:
            return TrialResult("shared" if same else "copied", dtype=arrived.export.dtype)
        if same and not source.export.on_host:
            return TrialResult("wrong", "the result takes device memory for the host's")
        return None

    def _compare(self, found: Elements, own: Elements) -> tuple[str, str]:
        difference = found.difference(own)
        if found.dtype == own.dtype or self.recipe.widens:
            return "wrong" if difference else "", difference
        if own.any_dtype and not difference:
            return "", ""
        change = f"{own.dtype} arrives as {found.dtype}" + (difference and f", and {difference}")
        narrows = own.dtype in DTYPES and DTYPES[own.dtype].narrows_to(found.dtype)
        if isinstance(self.adapter, CallableAdapter) and not difference and not narrows:
            return "copied", change  # A user's function may well mean to convert.
        return "narrowed" if narrows and found.array.shape == own.array.shape else "wrong", change

    def _should_be_readable(self, result: Any, dtype: str) -> bool:
        """Say whether the consumer reads its own arrays that are like a result which it cannot.

        The result's export may have the right values even so, but a user cannot print it.
        """
        # An adapter's `read` is not made for the nulls that an everyday array may have.
        if self.wanted is None or self.wanted.any_dtype or self.wanted.missing:
            return False
        with suppress(Exception):
            own = self.adapter.make(np.ones(self.wanted.array.shape, dtype))
            by_adapter(self.adapter, own)
            return type(own) is type(result) and self.adapter.dtype(own) == dtype
        return False

    def _compute(self, result: Any, own: Elements, dtype: str) -> tuple[str, str]:
        """Compute on the result, since some faults show only then."""
        if not implements(self.adapter, "compute") or self.size > HUGE:
            return "", ""
        try:
            found = self.read(self.adapter.compute(result))
        except Exception as error:
            if dtype in ARITHMETIC and self._computes_on_its_own(own, dtype):
                return "refused", f"the first computation on the result raises {show(error)}"
            for name in (name for name, mark in marks_of(self.adapter) if mark == "computes"):
                with suppress(Exception):  # No sum suits this dtype, but another kernel may die.
                    getattr(self.adapter, name)(result)
            return "", ""
        if not (own.dtype == found.dtype and own.dtype in ARITHMETIC):
            return "", ""
        with np.errstate(all="ignore"):
            wanted = np.asarray(own.array + own.array.dtype.type(1))
        computed = Elements.of(without_subnormals(found.array))
        difference = computed.difference(Elements.of(without_subnormals(wanted)))
        return ("wrong", f"after adding 1, {difference}") if difference else ("", "")

    def _computes_on_its_own(self, own: Elements, dtype: str) -> bool:
        with suppress(Exception):
            self.read(self.adapter.compute(self.adapter.make(np.ones(own.array.shape, dtype))))
            return True
        return False

    def _shares(self, result: Any, before: bytes) -> bool:
        """Prove sharing by one write, which both the array and the result must show."""
        assert self.own is not None and self.inspected.reader is not None
        if result is self.x:
            return True
        if self.own.array.dtype.hasobject:  # Its bytes are pointers.
            return isinstance(result, np.ndarray) and np.may_share_memory(result, self.own.array)
        memory, own_before = self.inspected.memory, self.own.first()
        opened = next(open_exports(self.x, [memory.protocol]), None) if memory else None
        opened = opened or next(open_exports(result), None)
        if opened is None or not opened.export.on_host or opened.fault():
            return False
        address = opened.export.address
        pages.make_private(range(address, address + 1), unprotect=True)
        byte = ctypes.c_uint8.from_address(address)
        byte.value ^= 1
        try:
            own = self.own
            if self.read(result).first() == before:
                return False
            with suppress(Exception):  # An array that is exported only once was read as a view.
                own = self.inspected.reader(self.x)
            return own.first() != own_before
        finally:
            byte.value ^= 1


def write_hazard(inspected: InspectedArray, destination: Destination, recipe: Recipe) -> str:
    """Say what a write to the result does to a read-only array whose memory it shares."""
    facts, reader, spans = destination.facts, inspected.reader, inspected.spans
    if not inspected.read_only or facts.immutable or not inspected.on_host:
        return ""
    if reader is None or inspected.values is None or inspected.values.nbytes > HUGE:
        return ""

    def changes() -> bool:
        for span in spans:
            pages.make_private(span)
        adapter, own = destination.adapter(), reader(x := inspected.get())
        before, result = replace(own, array=own.array.copy()), recipe.compiled(adapter)(x)
        for method in facts.in_place:
            with suppress(Exception):
                getattr(adapter, method)(result)
                if reader(x).difference(before):
                    return True
        return False

    kind = "immutable" if inspected.immutable else "read-only"
    start = f"x is {kind}, but {destination.name} lets you write to the result, and that"
    try:
        return f"{start} changes x" if inspected.isolation.fork(changes) else ""
    except Died as death:
        return "" if death.hung or death.out_of_memory else f"{start} kills the process"
