"""Carries out the check of functions that come with example calls."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

from dlconform.cases import variations as ways
from dlconform.cases.examples import Example
from dlconform.cases.model import Case, Variation
from dlconform.cases.variations import Variations
from dlconform.engine.corpus import Corpus, distinct
from dlconform.engine.kinds import CapabilitiesByName
from dlconform.engine.loading import Untestable
from dlconform.engine.runner import CaseResult
from dlconform.engine.session import Options, Session
from dlconform.functions.check import ACCEPTS, VALUES, faults_of_frameworks, report_of_check
from dlconform.functions.corpus import route_of
from dlconform.functions.example_survey import ExampleSurvey
from dlconform.rules import function_calls, function_ownership
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Rule
from dlconform.scenario.exits import Gap
from dlconform.scenario.judging import NOT_DETERMINISTIC
from dlconform.targets.function.target import FunctionTarget
from dlconform.workers.pool import ImportFailed
from dlconform.workers.process import Stopped
from dlconform.workers.specs import TestSpec
from dlconform_reports.errors import BadInput
from dlconform_reports.model import Report, Result, TargetInfo, Verdict

#: The rules that an array is put to when it comes by another protocol or from another producer.
_ON_EVERY_ROUTE = (
    *(ACCEPTS, VALUES, function_calls.writes, function_calls.read_only),
    *(function_ownership.releases, function_ownership.holds_input),
    function_ownership.result_outlives,
)
#: So many functions have workers at a time.
_AT_ONCE = 8


class ExampleCorpus(Corpus):
    """Gives each test the variations of the examples that its route accepts."""

    def __init__(self) -> None:
        super().__init__(0, 0, threading.Event())
        self.surveys: dict[str, ExampleSurvey] = {}
        #: For each function, the cases that kill it, and those that it gets wrong.
        self.deadly: dict[str, list[Case]] = defaultdict(list)
        self.misread: dict[str, list[Case]] = defaultdict(list)

    def forget(self) -> None:
        """Drop the examples of the functions that are done."""
        self.surveys, self.deadly, self.misread = {}, defaultdict(list), defaultdict(list)

    def cases(self, test: TestSpec, capabilities: CapabilitiesByName) -> list[Case]:
        """Give a test the variations of the examples that its route can offer."""
        rule = RULES[test.rule]
        if not rule.is_about_function:  # It tests a framework that the function calls.
            return super().cases(test, capabilities)
        survey, deadly = self.surveys[test.consumer], self.deadly[test.consumer]
        if rule is function_calls.bounds:  # Whoever misreads a layout is likely to overrun it.
            deadly = [*deadly, *self.misread[test.consumer]]
        calls: list[Variations] = survey.routes[route_of(test)]
        cases: list[Variation] = [c for each in calls for c in ways.OF_AN_EXAMPLE[rule.cases](each)]
        if rule is ACCEPTS:
            cases += survey.deadly.get(test, [])
        fair = (c for c in cases if ways.features_of(c).isdisjoint(survey.foreign_faults))
        kept = (c for c in fair if not any(replace(c, options={}).includes(d) for d in deadly))
        return distinct(kept, test, capabilities)


class ExampleCheck:
    """One check. Its targets are the functions, and its partners produce further arrays."""

    def __init__(
        self,
        options: Options,
        examples: Callable[[str], Sequence[Example]],
        define: Callable[[str, str], str],
        *,
        named: bool = True,
    ) -> None:
        """Set it up. `examples` and `define`, which completes a script, take a function's name."""
        self.options, self._examples, self._define, self._named = options, examples, define, named
        self._corpus = ExampleCorpus()
        self._ran: dict[TestSpec, Sequence[CaseResult]] = {}
        self.session = Session(replace(options, targets=()), corpus=self._corpus, ran=self._ran)
        #: Is told the name of each function that is done.
        self.listen: Callable[[str], None] = lambda name: None
        self._facts: dict[str, Mapping[str, object]] = {}
        self._unsteady: set[TestSpec] = set()
        self._had_cases: set[TestSpec] = set()

    def run(self) -> Report:
        """Check the functions a few at a time, and report on them all together."""
        complete, targets = False, cast("Sequence[FunctionTarget]", self.options.targets)
        with suppress(Stopped), self.session.loaded():
            for start in range(0, len(targets), _AT_ONCE):
                self._check(functions := targets[start : start + _AT_ONCE])
                self.session.unload(functions)
            complete = True
        return self._report(complete)

    def _check(self, functions: Sequence[FunctionTarget]) -> None:
        """Run the rule about values first, so that the others can avoid what it finds deadly."""
        session = self.session
        surveys = [*filter(None, session.executor.map(self._survey, functions))]
        for survey in surveys:
            self._corpus.surveys[survey.target.name] = survey
            faults = session.executor.submit(faults_of_frameworks, session, survey.packages)
            survey.foreign_faults = faults.result()
        tests = [test for survey in surveys for test in self._tests(survey)]
        first = [test for test in tests if test.rule in (ACCEPTS.id, VALUES.id)]
        session.evaluate_stage(first)
        for test in (test for test in first if test.rule == VALUES.id):
            for each in (each for each in self._ran.get(test, ()) if each.fault):
                known = self._corpus.deadly if each.death else self._corpus.misread
                known[test.consumer] += [each.case] if each.death or each.case.traits else []
        session.evaluate_stage([test for test in tests if test not in first])
        for survey in surveys:
            ran = {t: r for t, r in self._ran.items() if t.consumer == survey.target.name}
            compared = {route_of(t): r for t, r in ran.items() if t.rule == VALUES.id}
            self._facts[survey.target.name] = survey.facts(compared)
            self._unsteady |= {t for t, r in ran.items() if r and r[0].gap is Gap.UNSTEADY}
        self._had_cases.update(self._ran)
        self._ran.clear()
        self._corpus.forget()
        for function in functions:
            self.listen(function.name)

    def _survey(self, target: FunctionTarget) -> ExampleSurvey | None:
        try:
            self.session.add_target(target)
        except (Untestable, ImportFailed, BadInput) as reason:
            if isinstance(reason, BadInput) and not target.recorded:
                raise
            told = {"warnings": [f"not checked: {reason}"]}
            self._facts[target.name] = told if target.recorded else {"error": str(reason)}
            return None
        partners = [each.name for each in self.options.partners]
        loaded = [name for name in partners if name in self.session.capabilities]
        survey = ExampleSurvey(self.session.runner, target, self._examples(target.name), loaded)
        survey.run()
        return survey

    def _tests(self, survey: ExampleSurvey) -> Iterator[TestSpec]:
        for route, calls in survey.routes.items():
            for rule in self.options.rules if calls else [ACCEPTS]:
                if self._applies(rule, route, survey):
                    yield replace(route, rule=rule.id)

    def _applies(self, rule: Rule, route: TestSpec, survey: ExampleSurvey) -> bool:
        if rule.cases in ways.VARIED_FAMILIES:  # These have no case for most calls.
            listed = map(ways.OF_AN_EXAMPLE[rule.cases], survey.routes[route])
            return route in survey.own_routes and any(listed)
        return route in survey.own_routes or rule in _ON_EVERY_ROUTE

    def _report(self, complete: bool) -> Report:
        report = self.session.report(complete)
        [run], results = report.runs, map(self._finished, self.session.finished, report.results)
        # A framework that nobody named, and that does not load, is only left out.
        broken = set() if self._named else set(self.session.broken)
        targets = {name: info for name, info in run.targets.items() if name not in broken}
        for name, facts in self._facts.items():
            targets[name] = replace(targets.get(name, TargetInfo("unknown")), **facts)  # type: ignore[arg-type]
        return report_of_check(report, self.options.rules, targets, list(results))

    def _finished(self, test: TestSpec, result: Result) -> Result:
        if test not in self._had_cases and result.verdict is Verdict.SKIP:
            return replace(result, reason="no case of this rule suits the arrays of its calls")
        if test in self._unsteady and not result.findings and not result.cases:
            return replace(result, verdict=Verdict.SKIP, reason=NOT_DETERMINISTIC)
        define = partial(self._define, test.consumer)
        return result.with_each_finding(lambda f: replace(f, repro=define(f.repro)))
