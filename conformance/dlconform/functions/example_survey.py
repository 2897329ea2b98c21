"""Finds out what a function does with its examples, and in which other forms it takes them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dlconform.adapter import DLPACK
from dlconform.cases.calls import with_options
from dlconform.cases.examples import Example, ExampleArray
from dlconform.cases.model import Variation
from dlconform.cases.variations import Variations, plain_call
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.functions.survey import run_unharmed
from dlconform.rules.function_calls import TIMED, accepts, values
from dlconform.scenario import arguments as forms
from dlconform.scenario.behaviour import IS_OUTPUT, MICROSECONDS, written_in
from dlconform.scenario.exits import Gap, Status
from dlconform.scenario.reference import REFERENCE
from dlconform.scenario.text import tidy
from dlconform.targets.function.target import FunctionTarget
from dlconform.workers.specs import TestSpec

#: A call that takes so many seconds gets only the commonest layouts, if the user has named it and
#: if it was recorded. A recorded call that takes longer than the last is left out.
_SLOW, _SLOW_IF_RECORDED, TOO_SLOW = 0.1, 0.003, 0.25
#: So many of a function's recorded calls get every layout.
_IN_FULL = 2
_OTHER_FORMS = forms.NDARRAY, forms.EXPORTER, forms.BUFFER_OBJECT, forms.INTERFACE_OBJECT


@dataclass
class ExampleSurvey:
    """Makes each example's call as it is, and then by each other protocol and producer."""

    runner: CaseRunner
    target: FunctionTarget
    examples: Sequence[Example]
    producers: Sequence[str]
    #: For each route, as its test of the rule `accepts`, the calls that it takes.
    routes: dict[TestSpec, list[Variations]] = field(default_factory=dict)
    own_routes: set[TestSpec] = field(default_factory=set)
    #: The plain calls that have killed a worker.
    deadly: dict[TestSpec, list[Variation]] = field(default_factory=dict)
    #: The packages whose code the function runs, and the layouts that those get wrong.
    packages: set[str] = field(default_factory=set)
    foreign_faults: dict[str, str] = field(default_factory=dict)
    _left_out: dict[str, str] = field(default_factory=dict)
    _unchecked: list[str] = field(default_factory=list)

    def run(self) -> None:
        """Make the calls, and record what the function accepts of each example."""
        studies = [each for at in range(len(self.examples)) if (each := self._study(at))]
        # What one call does to its arrays, another may do for some layout.
        writes = bool(self.target.recorded) and any(
            written_in(each.measures) for _, each in studies
        )
        for count, (route, result) in enumerate(studies):
            assert isinstance(result.case, Variation) and result.case.example is not None
            example = self.examples[result.case.example]
            plain = self._with_its_writes(result, writes or example.permits_writes)
            slow = _SLOW_IF_RECORDED if self.target.recorded else _SLOW
            brief = result.measures[MICROSECONDS] > 1e6 * slow or count >= _IN_FULL
            call = Variations(plain, example.arrays, route.route in forms.POINTERS, brief)
            self.routes.setdefault(route, []).append(call)
            if not count and route.route not in forms.POINTERS:
                self._offer_otherwise(
                    route, replace(call, brief=brief or bool(self.target.recorded))
                )

    def _route(self, producer: str, form: str) -> TestSpec:
        return TestSpec(accepts.id, forms.protocol_of(form), producer, self.target.name, "", form)

    def _study(self, at: int) -> tuple[TestSpec, CaseResult] | None:
        """Make the call of one example, and return how it went if that is fit to be varied."""
        arrays = self.examples[at].arrays
        own: Sequence[str] = [forms.NATIVE if any(a.library for a in arrays) else forms.NDARRAY]
        for form in forms.POINTERS if self.target.contract.takes == forms.POINTER else own:
            route, plain = self._route(REFERENCE, form), plain_call(arrays, at)
            [result] = run_unharmed(self.runner, route, [with_options(plain, {TIMED: True})])
            if result.status is not Status.REFUSED:
                break
        self.own_routes.add(route)
        self.packages.update(result.packages)
        if result.status is Status.OK:
            if not self.target.recorded or result.measures[MICROSECONDS] < 1e6 * TOO_SLOW:
                return route, result
            self._unchecked.append(f"a call takes more than {TOO_SLOW} s")
        elif result.death and not self.target.recorded:
            self._note_death(route, plain)
        elif result.death:  # It lived through the same call in its test, with whatever that set up.
            self._unchecked.append(f"away from its test, the process {result.detail}")
        else:
            how = "it refuses the call" if result.status is Status.REFUSED else "the call fails"
            self._unchecked.append(f"{how} when that is made again ({tidy(result.detail, 200)})")
        return None

    def _note_death(self, route: TestSpec, plain: Variation) -> None:
        self.routes.setdefault(route, [])
        self.deadly.setdefault(route, []).append(plain)

    def _with_its_writes(self, study: CaseResult, may_write: bool) -> Variation:
        """Say in the case which writes are the function's output, and whether others are free."""
        assert isinstance(study.case, Variation) and study.case.example is not None
        plain, written = replace(study.case, options={}), written_in(study.measures)
        if not self.target.recorded:
            return replace(plain, written=written if self.target.contract.mutates else ())
        promised = (
            study.measures[IS_OUTPUT] and not self.examples[study.case.example].permits_writes
        )
        if promised and written:
            return replace(plain, written=written)
        return replace(plain, scratch=may_write)

    def _offer_otherwise(self, own: TestSpec, call: Variations) -> None:
        others = _OTHER_FORMS[: 3 if self.target.recorded else None]
        for route in (self._route(REFERENCE, form) for form in others if form != own.route):
            self._offer(route, call, "", ())
        for name in self.producers:
            capabilities = self.runner.capabilities[name]
            is_own = {each.library or "numpy" for each in call.arrays} == {name}
            if call.plain.written and capabilities.immutable:
                self._left_out[f"arrays of {name}"] = "its arrays are immutable"
            elif {"make", "read"} <= set(capabilities.methods) and not is_own:
                lazy = tuple(capabilities.operations.get("lazy", ()))
                self._offer(self._route(name, forms.NATIVE), call, name, lazy)

    def _offer(
        self, route: TestSpec, call: Variations, library: str, lazy: tuple[str, ...]
    ) -> None:
        """Find the arrays that mean the same to the function by this route: all, or some alone.

        Where the plain call gives another result, the two differ in something other than layout:
        in what `x * 2` computes, say, or in whether `np.asarray(x)` is a copy.
        """
        numeric = tuple(at for at, each in enumerate(call.arrays) if each.is_numeric)
        results: dict[tuple[int, ...], CaseResult] = {}
        for offered in dict.fromkeys([numeric, *((at,) for at in numeric[:6])] if numeric else []):
            plain = replace(call.plain, offered=offered)
            [result] = run_unharmed(self.runner, replace(route, rule=values.id), [plain])
            results[offered] = result
            if result.death:
                return self._note_death(route, plain)
            if result.status is Status.OK and offered == numeric:
                break
        taken = [offered for offered, result in results.items() if result.status is Status.OK]
        for offered in taken:
            arrays: list[ExampleArray] = [
                replace(each, library=library, lazy_views=lazy) if at in offered else each
                for at, each in enumerate(call.arrays)
            ]
            plain, by_dlpack = replace(call.plain, offered=offered), route.protocol == DLPACK
            taking = Variations(plain, arrays, by_dlpack and not library, call.brief)
            self.routes.setdefault(route, []).append(taking)
        if results and not taken and not self.target.recorded:
            first, form = results[numeric], route.route
            what = f"arrays of {library}" if library else f"an object with {form} alone"
            other = "even a plain one gives another result than the example"
            why = other if first.fault else f"{first.status} ({tidy(first.detail, 160)})"
            self._left_out[what if form != forms.NDARRAY else "NumPy's arrays"] = why
        return None

    def facts(self, compared: Mapping[TestSpec, Sequence[CaseResult]]) -> dict[str, object]:
        """Give the fields of the report that say what was not checked."""
        results = [each for route in self.own_routes for each in compared.get(route, ())]
        if all(each.status is Status.INAPPLICABLE and not each.gap for each in results[1:]):
            results = [each for found in compared.values() for each in found]  # It has no views.
        left_out = self._left_out | self.foreign_faults
        for each in (each for each in results if each.status is Status.REFUSED):
            if len(names := each.case.traits - {"misaligned"} or each.case.traits) == 1:
                left_out.setdefault(min(names), f"refused (for example: {tidy(each.detail, 160)})")
        if self.routes:
            left_out |= {"some calls": self._unchecked[0]} if self._unchecked else {}
            return {
                "left_out": left_out,
                "warnings": [*_gaps(results, in_detail=not self.target.recorded)],
            }
        if self.target.recorded:
            return {"warnings": [f"not checked: {self._unchecked[0]}"]}
        return {"error": self._unchecked[0]}


def _gaps(results: Sequence[CaseResult], *, in_detail: bool) -> Iterator[str]:
    """Say how little was compared, where a pass would otherwise mislead.

    Without the details, many functions get the same words and can be listed together.
    """
    made = (each for each in results if each.gap or each.status is not Status.INAPPLICABLE)
    varied = [each for each in made if each.case.traits]
    missed = Counter(each.detail for each in varied if each.gap)
    compared = sum(each.status is Status.OK or bool(each.fault) for each in varied)
    unread = next((each.unread[0] for each in results if each.unread), "")
    unread = unread if in_detail or not unread else "some object in it cannot be compared"
    is_about_layout = any(each.gap is Gap.ABOUT_LAYOUT for each in results)
    if not results:
        return
    if not varied:
        yield "no result was compared: its arrays are empty, or have no other layout"
    elif not compared:
        refused = f"it refuses every other layout ({tidy(varied[0].detail, 160)})"
        why = missed.most_common(1)[0][0] if missed else refused
        nothing = all(each.gap in (None, Gap.NO_VALUES) for each in varied)
        yield f"no result was compared: {unread if unread and nothing else why}"
    elif missed.total() > compared or is_about_layout:
        count = f"{missed.total()} of {missed.total() + compared} results"
        count = count if in_detail else "some results"
        yield f"{count} were not compared: {missed.most_common(1)[0][0]}"
    elif unread:
        yield f"only part of the result was compared: {unread}"
