"""Runs a generated program over real frameworks, beside a model of who shares with whom."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dlconform.adapter import DLPACK
from dlconform.cases.model import Program
from dlconform.scenario.endings import Fault, Inapplicable, Refused
from dlconform.scenario.expressions import Expr, Var, assign, evaluate
from dlconform.scenario.lent import Lent, as_tensor, lend
from dlconform.scenario.party import Party
from dlconform.scenario.steps import attempt, check, current, do, drop, let, observe, tolerate
from dlconform.scenario.taken import Taken, inspect, take
from dlconform.scenario.values import values_of

VERBS = ("pass", "view", "export", "offer", "write", "drop", "collect")


@dataclass(frozen=True)
class Holder:
    """A live array of `party`, or an export of one that the reference consumer holds."""

    party: Party
    variable: Var
    #: The values that it must show. Holders share memory exactly when their models do.
    model: np.ndarray
    taken: Taken | None = None
    #: Whether it came through an export that was marked read-only.
    read_only: bool = False

    @property
    def values(self) -> Expr:
        return self.party.read(self.variable) if self.taken is None else self.taken.array


class Stage:
    """The arrays of one program. It starts with one array passed along all the parties."""

    def __init__(self, parties: Sequence[Party], case: Program, fault: Fault) -> None:
        self.parties, self.case, self.fault = parties, case, fault
        self.lent: Lent | None = None
        self.writes = 0
        self.holders = [self._first()]
        for party in parties[1:]:
            self._pass_to(party, self.holders[-1])

    def _first(self) -> Holder:
        party, model = self.parties[0], evaluate(values_of(self.case))
        if self.case.options.get("root") != "lent":
            return Holder(party, party.make(self.case, align=True), model)
        lender = party.using(DLPACK) if party.survey.routes_for("import", DLPACK) else party
        self.lent = lend(lender, as_tensor(self.case), poisoned=True)
        imported = self.lent.hand_over()
        drop(self.lent.producer)
        return Holder(party, imported, model)

    def play(self) -> None:
        for verb, which, argument in self.case.steps:
            if not self.holders:
                return
            with suppress(Refused, Inapplicable):  # That step is left out, and the rest goes on.
                getattr(self, f"_{verb}")(self.holders[which % len(self.holders)], argument)
            for holder in self.holders:
                some = slice(None, None, holder.model.size // 16 or None)  # Keeps scripts short.
                expected = holder.model.ravel()[some].tolist()
                check("values", holder.values.ravel()[some].tolist(), expected, self.fault)

    def clear(self) -> None:
        while self.holders:
            self._drop(self.holders[0], 0)
        # Unconsumed capsules, churn, and the arrays of steps that were left out.
        kept = ("ledger", "tensor")
        variables = current().variables.items()
        if rest := [each for name, each in variables if name not in kept and each._slot]:
            drop(*rest)

    def _adopt(self, parent: Holder, child: Holder) -> None:
        """Find out by writing whether `child` shares with `parent`, and model it so."""
        if observe(child.values).tolist() != child.model.tolist():
            raise Inapplicable("the values arrive wrong, which the layout rules judge")

        def probe(taken: Taken) -> tuple[bool, bool]:
            shared = observe(taken.is_seen_by(child.party, child.variable))
            return shared, bool(observe(taken.read_only))

        shared, read_only = inspect(parent.party, parent.variable, probe) or (False, False)
        model = child.model if shared else child.model.copy()
        self.holders.append(replace(child, model=model, read_only=parent.read_only or read_only))

    def _pass_to(self, party: Party, holder: Holder) -> None:
        imported = party.receive(holder.party, holder.variable, self.case.dtype)
        model = holder.model.reshape(-1) if party.takes_bytes else holder.model
        self._adopt(holder, Holder(party, imported, model))

    def _pass(self, holder: Holder, argument: int) -> None:
        if holder.taken is None:
            self._pass_to(self.parties[argument % len(self.parties)], holder)

    def _view(self, holder: Holder, argument: int) -> None:
        # Every view keeps the first element, so that alignment stays out of it.
        party, model = holder.party, holder.model
        if holder.taken is not None or not party.has("index"):
            return
        if argument % 3 == 2 and party.has("permute"):
            axes = tuple(reversed(range(model.ndim)))
            view, model = party.call("permute", holder.variable, axes), model.T
        else:
            index = (slice(None, None, 2) if argument % 3 else slice(None, 1),)
            view, model = party.call("index", holder.variable, index), model[index]
        self._adopt(holder, Holder(party, let("view", view), model))

    def _export(self, holder: Holder, argument: int) -> None:
        if holder.taken is None:
            taken = take(holder.party, holder.variable)
            shared = observe(taken.is_seen_by(holder.party, holder.variable))
            model = holder.model if shared else holder.model.copy()
            read_only = holder.read_only or bool(observe(taken.read_only))
            self.holders.append(Holder(holder.party, taken.export, model, taken, read_only))

    def _offer(self, holder: Holder, argument: int) -> None:
        if holder.taken is None and holder.party.protocol == DLPACK:
            attempt("unconsumed", holder.party.export(holder.variable))

    def _write(self, holder: Holder, argument: int) -> None:
        operations = holder.party.operations("in-place")
        if holder.read_only:
            return  # A write may rightly go to a copy.
        if holder.taken is not None:
            do(assign(holder.taken.array, ..., 40 + argument))
        elif operations:
            tolerate(holder.party.call(operations[argument % len(operations)], holder.variable))
            holder.party.wait(holder.variable)
        values = observe(holder.values)
        self.writes += not np.array_equal(values, holder.model)
        holder.model[...] = values
        # Sharing that the probe could not see is no fault: only a write that is missed is one.
        for other in self.holders:
            if not np.may_share_memory(other.model, holder.model):
                other.model[...] = observe(other.values)

    def _drop(self, holder: Holder, argument: int) -> None:
        self.holders = [other for other in self.holders if other is not holder]
        if holder.taken is not None:
            holder.taken.release()
        drop(holder.variable)

    def _collect(self, holder: Holder, argument: int) -> None:
        for party in {party.name: party for party in self.parties}.values():
            party.churn(self.case)
