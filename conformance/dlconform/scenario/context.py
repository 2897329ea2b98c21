"""The context of one running case, whose methods are the steps of a rule."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn, TypeVar

from dlconform.devices import HOST, Device
from dlconform.expressions import Expr, ReportingLambda, Var, evaluate, lift
from dlconform.reference.cuda import current_device, device_fault, use_device
from dlconform.scenario.exits import Inapplicable, Mismatch, Refused, Violation
from dlconform.scenario.faults import Fault
from dlconform.scenario.refusals import refusal_of
from dlconform.scenario.relations import EQUAL, Relation
from dlconform.scenario.steps import CandidateCause, Purpose, Recorder, Responsibility, StepKind
from dlconform.scenario.text import VALUES, numbers_in, show
from dlconform.scenario.usability import AcceptedImport
from dlconform.system.facilities import Facility

Value = TypeVar("Value")

_UNNAMED = "_"


@dataclass(frozen=True)
class StreamEvent:
    """One call on a stream, as the simulation saw it."""

    stream: str
    action: str
    text: str


@dataclass(frozen=True)
class Setup:
    """How much of the reference's machinery a case uses. With less, its script is shorter."""

    #: Whether the reference works on the raw structs. Otherwise NumPy takes its place.
    structs: bool = True
    #: Whether data starts where the case says. Otherwise it starts wherever NumPy puts it.
    aligned: bool = True
    guard_pages: bool = True


FULL_SETUP = Setup()


@dataclass
class CaseContext:
    """Holds all the state of one case. A step that takes `thread` runs on the thread so named."""

    device: Device = HOST
    recorder: Recorder = field(default_factory=Recorder)
    #: Whether this is the run that confirms a failure, which can afford to wait far longer.
    confirming: bool = False
    setup: Setup = FULL_SETUP
    #: What sets the layout of the case apart from aligned row-major data.
    traits: frozenset[str] = frozenset()
    #: Which steps run on a second thread: those in which arrays are "made", "exchanged" or
    #: "released".
    other_thread: str = ""
    #: The shape of the array that is exchanged.
    shape: tuple[int, ...] = ()
    responsibility: Responsibility = field(default_factory=Responsibility)
    #: Tells the supervisor that the case is getting on.
    progress: Callable[[], None] = lambda: None

    #: What became of the array, for a rule that records it: "shared", "copied" and so on.
    outcome: str = ""
    #: Whether that array lay where an allocator had put it, and not where the case says.
    by_chance: bool = False
    measures: dict[str, int] = field(default_factory=dict)
    #: The parts of a function's answer that could not be compared, each in a sentence.
    unread: list[str] = field(default_factory=list)
    #: The packages whose code a function has called.
    packages: list[str] = field(default_factory=list)
    #: The simulation's record of the last race.
    timeline: list[StreamEvent] = field(default_factory=list)

    #: Every variable lives until it is dropped or the case ends, just as in the script.
    variables: dict[str, Var] = field(default_factory=dict)
    #: The variables that hold an import which a framework has accepted, by name.
    imports: dict[str, AcceptedImport] = field(default_factory=dict)
    #: How to release each export that the reference still holds, by the name of its variable.
    unreleased: dict[str, Expr] = field(default_factory=dict)
    #: Each framework's current stream, and the call that restores its default one.
    current_streams: dict[str, tuple[Var, Expr]] = field(default_factory=dict)
    #: For each framework that keeps books of device memory, the function that reads them.
    gauges: dict[str, Expr] = field(default_factory=dict)
    #: What must be done as soon as the rule's body ends, however it ends. The last goes first.
    undo: list[Expr] = field(default_factory=list)
    _threads: dict[str, ThreadPoolExecutor] = field(default_factory=dict)

    @property
    def release_timeout(self) -> float:
        """How many seconds to wait for a late release."""
        return 2.0 if self.confirming else 0.05

    def thread_for(self, stage: str) -> str:
        """Name the thread on which the case has arrays "made", "exchanged" or "released"."""
        return "other_thread" if stage and stage == self.other_thread else ""

    def set_owner(self, owner: str | None, candidates: Iterable[tuple[str, ...]] = ()) -> None:
        """Say who is at fault if a pair fails from here on, or None if the case cannot tell.

        Each candidate has the fields of a `CandidateCause`. A one-sided rule may name some too.
        """
        causes = tuple(CandidateCause(*each) for each in candidates)
        self.responsibility = Responsibility(owner, causes)
        self.recorder.responsibility(self.responsibility)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Have a framework that is not under test make an argument."""
        self.recorder.responsibility(replace(self.responsibility, preparing=True))
        try:
            yield
        finally:
            self.recorder.responsibility(self.responsibility)

    def in_operation(self, operation: tuple[str, str] | None) -> None:
        """Tell the recorder which framework's adapter runs which method, so a death is placed."""
        self.recorder.responsibility(replace(self.responsibility, operation=operation))

    def let(
        self,
        name: str,
        expr: Expr,
        *,
        setup: bool = False,
        thread: str = "",
        purpose: Purpose | None = None,
    ) -> Var:
        """Bind a variable. With `setup` nothing is under test yet, so a crash accuses nobody."""
        variable = self._declare(name)
        kind = StepKind.SETUP if setup else StepKind.DO
        thread = thread or (self.thread_for("made") if setup else "")
        self.recorder.step(kind, expr, targets=(variable._name,), thread=thread, purpose=purpose)
        self._run(thread, lambda: variable._bind(evaluate(expr)))
        return variable

    def do(self, expr: Expr, *, thread: str = "", purpose: Purpose | None = None) -> None:
        """Run an expression for its effect."""
        self.recorder.step(StepKind.DO, expr, thread=thread, purpose=purpose)
        self._run(thread, lambda: _discard(expr))

    def observe(self, expr: Expr) -> Any:
        """Return the value of an expression for the rule's own use. Scripts leave the step out."""
        self.recorder.step(StepKind.OBSERVE, expr)
        return evaluate(expr)

    def repeated(self, body: Expr, *parameters: Var) -> Expr:
        """Give a function for thousands of calls. While they return, the case is not hanging."""
        return ReportingLambda(self.progress, body, *parameters)

    def drop(self, *variables: Var, thread: str = "") -> None:
        """Delete variables."""
        # A script keeps no result of an attempt that has no name, and so cannot delete one.
        names = tuple(each._name for each in variables if not each._name.startswith(_UNNAMED))
        thread = thread or self.thread_for("released")
        if names:
            self.recorder.step(StepKind.DROP, targets=names, thread=thread)
        for variable in variables:
            self._run(thread, variable._unbind)

    def use_device(self, index: int) -> None:
        """Make another device the current one, and the one on which the case makes its arrays."""
        self.device = replace(self.device, index=index)
        self.do(lift(use_device)(index))

    def return_to_device(self) -> None:
        """Make the case's device current again, if a framework has left another one so."""
        if self.observe(lift(current_device)()) != self.device.index:
            self.do(lift(use_device)(self.device.index))

    def collect(self) -> None:
        """Collect garbage."""
        self.do(lift(gc).collect(), purpose=Purpose.COLLECT)

    def attempt(
        self, name: str | None, expr: Expr, refusal: Fault | None = None, *, thread: str = ""
    ) -> Var:
        """Make a call under test. An exception is a refusal, or the fault `refusal` if given."""
        variable, thread = self._declare(name or _UNNAMED), thread or self.thread_for("exchanged")
        targets = (variable._name,) if name else ()
        self.recorder.step(StepKind.ATTEMPT, expr, targets=targets, thread=thread)
        attempt = partial(refusal_of, lambda: variable._bind(evaluate(expr)), accuses=bool(refusal))
        message = self._run(thread, attempt)
        if message is None:
            return variable
        if refusal is not None:
            self.fail_last_step(refusal, message)
        self.recorder.step(StepKind.REFUSED)
        raise Refused(message)

    def tolerate(self, expr: Expr, *, thread: str = "") -> bool:
        """Do something that the framework is free to refuse, and say whether it was done."""
        thread = thread or self.thread_for("exchanged")
        self.recorder.step(StepKind.TOLERATE, expr, thread=thread)
        return self._run(thread, lambda: refusal_of(lambda: _discard(expr))) is None

    def check(
        self, label: str, actual: Expr, expected: Any, fault: Fault, relation: Relation = EQUAL
    ) -> None:
        """End the case with `fault` unless `actual` is as expected."""
        words, code = relation.words, relation.code
        self.recorder.step(
            StepKind.CHECK, actual, expected, label=label, words=words, comparison=code
        )
        found, wanted = evaluate(actual), evaluate(expected)
        if not relation.holds(found, wanted):
            want, seen = f"{words}{show(wanted)}", show(found)
            listed = [*map(numbers_in, (wanted, found))] if label == VALUES else []
            mismatch = Mismatch(label, want, seen, relation.counts, listed if all(listed) else [])
            raise Violation(fault, f"{label}: {want}", f"{label}: {seen}", mismatch)

    def fail_last_step(self, fault: Fault, message: str) -> NoReturn:
        """End the case with `fault`, because the step that is running has raised an exception."""
        self.recorder.step(StepKind.REFUSED)
        raise Violation(fault, "no exception", message) from None

    def assume(self, actual: Expr, expected: Any, otherwise: str, *, control: bool = False) -> None:
        """End the case as inapplicable unless `actual` is as expected.

        A `control` would still hold if the fault were mended, so a script may leave it out.
        """
        purpose = Purpose.CONTROL if control else None
        self.recorder.step(StepKind.ASSUME, actual, expected, label=otherwise, purpose=purpose)
        if evaluate(actual) != evaluate(expected):
            raise Inapplicable(otherwise)

    def require(self, facility: Facility) -> None:
        """End the case without this facility, or its pass would show too little."""
        if not facility.is_available():
            raise Inapplicable(f"this system lacks {facility.description}")

    def live_variables(self) -> list[Var]:
        """List the variables that have not been dropped, oldest first."""
        return [variable for variable in self.variables.values() if variable._bound]

    def clean_up(self) -> None:
        """Release and drop all that is left, in steps, so that a crash here is part of the case."""
        while self.unreleased:
            self.do(self.unreleased.popitem()[1], thread=self.thread_for("released"))
        if live := self.live_variables():
            self.drop(*reversed(live))

    def close(self) -> None:
        """Leave the process ready for another case, however this one ended."""
        usable = self.device.is_host or not device_fault()
        for _, restore in self.current_streams.values() if usable else ():
            evaluate(restore)
        for variable in reversed(self.variables.values()):
            variable._unbind()
        if usable and not self.device.is_host:
            use_device(0)
        for thread in self._threads.values():
            thread.shutdown()

    def _declare(self, name: str) -> Var:
        unique, count = name, 1
        while unique in self.variables:
            count += 1
            unique = f"{name}{count}"
        variable = self.variables[unique] = Var(unique)
        return variable

    def _run(self, thread: str, action: Callable[[], Value]) -> Value:
        if not thread:
            return action()
        if thread not in self._threads:
            self._threads[thread] = ThreadPoolExecutor(1, thread)
        return self._threads[thread].submit(action).result()


def _discard(expr: Expr) -> None:
    """Evaluate an expression and drop its value on this same thread."""
    evaluate(expr)
