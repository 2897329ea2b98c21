"""Searches for code that converts an array, and checks each candidate by running it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from dlconform.adapter import Route
from dlconform.diagnosis.candidates import Candidates
from dlconform.diagnosis.inspected import InspectedArray
from dlconform.diagnosis.model import TrialResult
from dlconform.diagnosis.recipes import Destination, Recipe
from dlconform.diagnosis.trials import run_trial, write_hazard
from dlconform_reports.model import Fix
from dlconform_reports.outcomes import rank

#: Each hang costs a whole time limit, so the search ends after this many.
_MOST_HANGS = 3
_FATES = {
    "copied": "copies it",
    "narrowed": "narrows it",
    "refused": "refuses it",
    "wrong": "gives wrong values",
    "crashed": "kills the process",
}


def find_fix(
    inspected: InspectedArray,
    destination: Destination,
    usual: tuple[Recipe, TrialResult] | None = None,
    alike: Sequence[InspectedArray] = (),
) -> Fix | None:
    """Return the best conversion that works, or None. `usual` is the call that needs a fix.

    One that shares the memory is best, then a copy, and last a copy in a wider dtype. It must
    work for the arrays in `alike` too, and is only as good as it is for the worst of them.
    """
    values = inspected.values
    if values is None or values.missing:
        return None
    route = usual[0].route if usual else None
    candidates = Candidates(inspected, destination, values, route)
    search = _FixSearch(inspected, destination, dict([usual] if usual else []), alike, route)
    search.consider(candidates.direct(), enough="shared", only=True)
    search.consider(candidates.direct(), enough="copied")
    if search.has("copied"):
        search.consider(candidates.with_copy_forbidden(), enough="shared", only=True)
    search.consider(candidates.view_tricks(), enough="shared", only=True)
    search.consider(candidates.copies(), enough="copied")
    if not search.working:
        search.consider(candidates.widenings(), enough="copied")
    return search.best()


def find_private_copy(
    inspected: InspectedArray, destination: Destination, usual: Recipe
) -> str | None:
    """Return the source of a conversion whose result may be written to without harm to x."""
    if inspected.values is None:
        return None
    copies = Candidates(inspected, destination, inspected.values, usual.route).copies()
    for recipe in sorted(copies, key=lambda each: each.route != usual.route):
        if run_trial(inspected, destination, recipe).outcome == "copied":
            return destination.source_of(recipe)
    return None


def _merit(result: TrialResult) -> tuple[tuple[int, str], bool]:
    """Sort results from best to worst."""
    return rank(result.outcome), bool(result.warning)


@dataclass
class _FixSearch:
    inspected: InspectedArray
    destination: Destination
    tried: dict[Recipe, TrialResult]
    alike: Sequence[InspectedArray]
    usual: Route | None
    working: list[Recipe] = field(default_factory=list)
    #: The recipes that were seen to copy, and were not checked any further.
    copying: dict[Recipe, TrialResult] = field(default_factory=dict)
    #: The context that was found to keep the consumer from narrowing the dtype.
    context: str = ""

    def has(self, outcome: str) -> bool:
        """Say whether a recipe does at least as well as this, and gives no warning."""
        results = (self.tried[recipe] for recipe in self.working)
        most = max(rank(outcome), rank("accepted"))
        return any(rank(each.outcome) <= most and not each.warning for each in results)

    def consider(self, recipes: Iterable[Recipe], *, enough: str, only: bool = False) -> None:
        """Try recipes until one does well `enough`. With `only`, keep none that does less."""
        remaining = iter(recipes)
        while not self.has(enough) and sum(e.hung for e in self.tried.values()) < _MOST_HANGS:
            if (recipe := next(remaining, None)) is None:
                return
            if not self.context and self._run(recipe, only).outcome == "narrowed":
                self.context = self._context_for(recipe)
            result = self._run(recipe := replace(recipe, context=self.context), only)
            if result.right and not (only and result.outcome != enough):
                self.working.append(recipe)

    def _run(self, recipe: Recipe, must_share: bool = False) -> TrialResult:
        """Try a recipe on every array. With `must_share`, one copy is enough to rule it out."""
        if recipe in self.tried or (must_share and recipe in self.copying):
            return self.tried.get(recipe) or self.copying[recipe]
        results: list[TrialResult] = []
        for each in (self.inspected, *self.alike):
            results.append(result := run_trial(each, self.destination, recipe, once=must_share))
            if must_share and result.outcome == "copied":
                return self.copying.setdefault(recipe, result)
            if not result.right:
                break
        return self.tried.setdefault(recipe, max(results, key=_merit))

    def _context_for(self, recipe: Recipe) -> str:
        """Return the adapter's context for full width, if the recipe works inside it."""
        context = self.destination.facts.full_width
        return context if self._run(replace(recipe, context=context), True).right else ""

    def best(self) -> Fix | None:
        for recipe in sorted(self.working, key=lambda recipe: _merit(self.tried[recipe])):
            if source := self.destination.source_of(recipe):
                return Fix([], source, self.tried[recipe].outcome, self._notes(recipe))
        return None

    def _why_another_call(self, fix: Recipe) -> str:
        """Set the fix against the usual call, after the same steps if that has been tried."""
        usual = self.usual
        if usual is None or (fix.route and fix.route.name == usual.name):
            return ""
        rivals = [each for each in self.tried if each.route == usual]
        rival = max(rivals, key=lambda each: (each.steps, each.context) == (fix.steps, fix.context))
        fate = _FATES.get(self.tried[rival].outcome, "gives a warning")
        given = "the same input" if rival.steps == fix.steps else "x as it is"
        other = fix.route.name if fix.route else f"a constructor of {self.destination.name}"
        gain = "shares the memory" if self.tried[fix].outcome == "shared" else "keeps the values"
        return f"the fix calls {other}, which {gain}, because {usual.name} {fate}, given {given}"

    def _notes(self, recipe: Recipe) -> list[str]:
        result, name = self.tried[recipe], self.destination.name
        shares = result.outcome == "shared"
        notes = (
            self._why_another_call(recipe),
            write_hazard(self.inspected, self.destination, recipe) if shares else "",
            f"no way keeps the dtype, so the fix gives {result.dtype}" if recipe.widens else "",
            f"compute on the result under `{recipe.context}` too, or {name} may narrow it then"
            if recipe.context
            else "",
            result.warning and f"the fix gives a warning: {result.warning}",
        )
        return [*filter(None, notes)]
