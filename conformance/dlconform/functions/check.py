"""Carries out the check of one function, on the engine that runs the frameworks' rules."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

from dlconform.adapter import DLPACK
from dlconform.cases import calls
from dlconform.cases.model import Variation
from dlconform.cases.variations import Variations
from dlconform.engine import discovery
from dlconform.engine.loading import Untestable
from dlconform.engine.plan import one_sided_test
from dlconform.engine.runner import CaseResult
from dlconform.engine.session import Options, Session, rule_info
from dlconform.functions import gaps, wording
from dlconform.functions.corpus import CallCorpus, generated_examples, route_of
from dlconform.functions.survey import Acceptance, Survey
from dlconform.rules import function_calls, function_ownership
from dlconform.rules.catalogue import FUNCTION_RULES, REPEATING
from dlconform.rules.definition import Rule
from dlconform.scenario import arguments as forms
from dlconform.scenario.exits import Gap, Status
from dlconform.scenario.faults import CRASHED, HUNG
from dlconform.scenario.function import Contract
from dlconform.scenario.judging import NOT_DETERMINISTIC
from dlconform.scenario.reference import REFERENCE
from dlconform.targets.function.target import FunctionTarget
from dlconform.workers.pool import ImportFailed
from dlconform.workers.process import Stopped
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Omission, OmissionKind, Report, Result, TargetInfo, Verdict

ACCEPTS, VALUES, IN_PLACE = function_calls.accepts, function_calls.values, function_calls.in_place

#: For each value of `takes`, the forms to offer. A later group is for a function that refuses all
#: before it.
FORMS = {
    "object": (
        (forms.NDARRAY, forms.EXPORTER, forms.BUFFER_OBJECT),
        (forms.INTERFACE_OBJECT, forms.CAPSULE, forms.LEGACY_CAPSULE),
    ),
    forms.POINTER: ((forms.POINTER,), (forms.ADDRESS,)),
}
#: The rules that a framework's own arrays can be put to.
_FOR_FRAMEWORKS = (
    *(ACCEPTS, VALUES, function_calls.writes, IN_PLACE),
    *(function_ownership.releases, function_ownership.result_outlives),
)


def rules_for(contract: Contract) -> list[Rule]:
    """List the rules that apply, beginning with the two whose crashes the others avoid."""
    side = "function" if contract.arguments else "result"
    rules = [rule for rule in FUNCTION_RULES.values() if rule.side == side]
    rules = [rule for rule in rules if contract.mutates or rule is not IN_PLACE]
    return sorted(rules, key=lambda rule: (rule is not ACCEPTS, rule is not VALUES))


def faults_of_frameworks(session: Session, called: Collection[str]) -> dict[str, str]:
    """List the dtypes and layouts that a framework which a function calls gets wrong on its own."""
    options, found = session.options, dict[str, str]()
    adapted = not (options.environment.adapters.keys().isdisjoint(called))
    known = *options.partners, *(discovery.installed(options.environment) if adapted else ())
    for target in (each for each in known if each.name in called):
        with suppress(Untestable, ImportFailed):
            session.add_partner(target)
            test = one_sided_test(REPEATING["import"], DLPACK, target.name, session.capabilities)
            cases = list(calls.layouts(calls.Domain()))
            for omission in session.evaluator.probes.without_known_failures(test, cases)[1]:
                why = f"{target.name}, which it calls, fails {omission.rule} by itself"
                found |= dict.fromkeys(sorted(set(omission.features) - {"compact"}), why)
    return found


def report_of_check(
    report: Report, rules: Sequence[Rule], targets: dict[str, TargetInfo], results: list[Result]
) -> Report:
    """Put a check's own targets and results into the session's report, and only its own rules."""
    run = replace(report.runs[0], targets=targets, unselected=[])
    return replace(report, runs=[run], rules={r.id: rule_info(r) for r in rules}, results=results)


class FunctionCheck:
    """One check. Its only target is the function, and its partners produce the arguments."""

    def __init__(
        self, options: Options, define: Callable[[str], str], *, named: bool = True
    ) -> None:
        """Set it up. `define` completes a script. With `named`, the user chose the partners."""
        [target] = options.targets
        assert isinstance(target, FunctionTarget)
        self.options, self._target, self._define = options, target, define
        self._named = [each.name for each in options.partners if named]
        self._calls = CallCorpus(target.contract)
        self._ran: dict[TestSpec, Sequence[CaseResult]] = {}
        self.session = Session(options, corpus=self._calls, ran=self._ran)
        self._planned: set[TestSpec] = set()
        self._begun: dict[TestSpec, Future[Acceptance]] = {}
        #: For each framework that was not used, the reason.
        self._unused: dict[str, str] = {}

    def run(self) -> Report:
        """Load the function and run each stage. An interrupted check reports what it has."""
        complete = False
        self.session.listen(f"importing {', '.join(self.session.runner.targets)}", 0, 0)
        with suppress(Stopped), self.session.loaded():
            if self._target.name in self.session.capabilities:
                takes_arrays = self._target.contract.arguments > 0
                for tests in self._call_stages() if takes_arrays else self._result_stages():
                    self._run_stage(tests)
            complete = True
        return self._report(complete)

    def _run_stage(self, tests: Sequence[TestSpec]) -> None:
        self._planned.update(tests)
        self.session.evaluate_stage(tests)
        for test in (test for test in tests if test.rule in (ACCEPTS.id, VALUES.id)):
            for each in self.session.evaluator.evaluate(test).steady:
                if each.fault in (CRASHED, HUNG) and each.finding.owner == self._target.name:
                    self._calls.avoid(test, each.case, hangs=each.fault == HUNG)

    def _result_stages(self) -> Iterator[list[TestSpec]]:
        """Yield the first rule on each protocol, and then the others on those that are offered."""
        name, rules = self._target.name, self.options.rules
        first = next(rule for rule in rules if rule.area == "layout")
        routes = [TestSpec(first.id, each, name, REFERENCE, each) for each in first.protocols]
        yield routes
        results = zip(routes, self.session.evaluate(routes), strict=True)
        ran = [t for t, r in results if r.verdict in (Verdict.PASS, Verdict.FAIL)]
        pairs = product([rule for rule in rules if rule is not first], ran)
        yield [replace(t, rule=rule.id) for rule, t in pairs if t.protocol in rule.protocols]

    def _call_stages(self) -> Iterator[list[TestSpec]]:
        """Yield the tests in an order in which a crash is met once, and by the plainest route."""
        routes = self._survey_all()
        accepted = [test for test in routes if self._calls.surveys[test].domain]
        ours = [test for test in accepted if test.producer == REFERENCE]
        called = {n for t in accepted for r in self._calls.surveys[t].results for n in r.packages}
        faults = self.session.executor.submit(faults_of_frameworks, self.session, called)
        self._calls.foreign_faults = faults.result()
        self._calls.examples = dict(
            zip(accepted, self.session.executor.map(self._examples, accepted), strict=True)
        )
        first, *others = sorted(routes, key=lambda test: test not in accepted)
        yield from ([first], others)
        # A route's other rules wait for its values, and run beside those of the next route.
        done: list[TestSpec] = []
        for route in ours or accepted[:1]:
            yield [replace(route, rule=VALUES.id), *self._remaining(done)]
            done.append(route)
        yield self._remaining(accepted)

    def _remaining(self, routes: Sequence[TestSpec]) -> list[TestSpec]:
        return [
            test
            for rule in self.options.rules
            for test in (replace(each, rule=rule.id) for each in routes)
            if test not in self._planned and self._applies(rule, test)
        ]

    def _applies(self, rule: Rule, test: TestSpec) -> bool:
        if rule.cases not in calls.GENERATORS:
            return bool(self._calls.of_examples(test))
        return test.producer == REFERENCE or rule in _FOR_FRAMEWORKS

    def _survey_all(self) -> list[TestSpec]:
        """Survey the reference's routes and then the frameworks', and list those to report."""
        self.session.listen("finding out what the function accepts", 0, 0)
        surveys, routes = self._calls.surveys, self._survey_reference()
        taken = [test for test in routes if surveys[test].domain]
        if not taken and any(surveys[test].hangs for test in routes):
            return routes
        theirs = self._routes_of_frameworks(taken)
        begun = {test: self._surveying(test) for test in theirs}
        surveys |= {test: future.result() for test, future in begun.items()}
        understood = self.session.executor.map(partial(self._is_understood, taken), theirs)
        return routes + [test for test, keep in zip(theirs, understood, strict=True) if keep]

    def _routes_of_frameworks(self, taken: Sequence[TestSpec]) -> list[TestSpec]:
        """List each framework's route, given those of the reference that the function takes."""
        bare = [t.route for t in taken if t.route in (*forms.POINTERS, *forms.CAPSULES)]
        takes = self._target.contract.takes
        form = next(iter(bare), takes if takes in forms.POINTERS else forms.NATIVE)
        return [self._route(name, form) for name in self._producers(form)]

    def _survey_reference(self) -> list[TestSpec]:
        """Survey the usual forms, and the unusual ones if those are all cleanly refused."""
        surveys, routes = self._calls.surveys, list[TestSpec]()
        usual, unusual = FORMS[self._target.contract.takes]
        for form in (*usual, *unusual):
            seen = [surveys[test] for test in routes]
            taken = any(each.domain for each in seen)
            if form in unusual and (taken or any(each.deaths for each in seen)):
                break
            if not taken and any(each.hangs for each in seen):
                break  # Each further form would cost its own timeouts.
            test = self._route(REFERENCE, form)
            surveys[test] = self._surveying(test).result()
            if form in usual or surveys[test].domain:
                routes.append(test)
            if form in usual and surveys[test].domain:  # These are now sure to be surveyed.
                ours = (self._route(REFERENCE, each) for each in usual)
                for each in (*ours, *self._routes_of_frameworks([test])):
                    self._surveying(each)
        return routes

    def _route(self, producer: str, form: str) -> TestSpec:
        return TestSpec(ACCEPTS.id, forms.protocol_of(form), producer, self._target.name, "", form)

    def _examples(self, test: TestSpec) -> list[Variations]:
        domain = self._calls.surveys[test].domain
        assert domain is not None
        return generated_examples(self.session.runner, test, domain)

    def _surveying(self, test: TestSpec) -> Future[Acceptance]:
        """Begin the survey of a route, unless it has begun."""
        if test not in self._begun:
            survey = Survey(self.session.runner, test, self._target.contract)
            self._begun[test] = self.session.executor.submit(survey.run)
        return self._begun[test]

    def _producers(self, form: str) -> Iterator[str]:
        for name in (
            each.name for each in self.options.partners if each.name in self.session.capabilities
        ):
            capabilities = self.session.capabilities[name]
            if not {"make", "read"} <= set(capabilities.methods):
                self._unused[name] = "its adapter cannot both make and read an array"
            elif capabilities.immutable and self._target.contract.mutates:
                self._unused[name] = "its arrays are immutable"
            elif form != forms.NATIVE and not capabilities.route("export", DLPACK):
                self._unused[name] = "it does not export by DLPack"
            else:
                yield name

    def _is_understood(self, references: Sequence[TestSpec], test: TestSpec) -> bool:
        """Say whether a framework's plain array means to the function what the reference's does.

        If not, the two differ in something other than layout: in what `x.std()` computes, say, or
        in whether `np.asarray(x)` is a copy.
        """

        def plain(rule: Rule, route: TestSpec) -> Status | None:
            ok = (r.case for r in self._calls.surveys[route].results if r.status is Status.OK)
            results = self.session.runner.run_batch(replace(route, rule=rule.id), [*ok][:1])
            return results[0].status if results else None

        reasons = {
            VALUES.id: "even its plain array gives another result than `like`",
            IN_PLACE.id: "even its plain array reaches the function as a copy",
        }
        for rule, reference in product(self.options.rules, references[:1]):
            faulty = rule.id in reasons and plain(rule, test) is Status.FAULT
            if faulty and plain(rule, reference) is Status.OK:
                self._unused[test.producer] = reasons[rule.id]
        return test.producer not in self._unused

    def _report(self, complete: bool) -> Report:
        """Add what only a check has: refusals, the function's definition, and a lack of answers."""
        report, name = self.session.report(complete), self._target.name
        done = self.session.finished
        results = list(map(self._finished, done, report.results))
        [run], surveys = report.runs, self._calls.surveys
        # A framework that nobody named, and that does not load, is only left out.
        broken = {
            n: why for n, why in self.session.broken.items() if n != name and n not in self._named
        }
        targets = {n: info for n, info in run.targets.items() if n not in broken}
        compared = {
            route_of(test): [each for each in ran if not isinstance(each.case, Variation)]
            for test, ran in self._ran.items()
            if test.rule == VALUES.id
        }
        routes = gaps.routes_of(surveys, compared)
        untested = wording.untested(results) or (
            "" if report.findings() else gaps.without_a_model(routes)
        )
        warnings = gaps.warnings_for(routes, self._target.contract)
        if any(map(self._is_unsteady, done)):
            warnings = [NOT_DETERMINISTIC]
        targets[name] = replace(
            targets[name],
            error=targets[name].error or (untested if complete else ""),
            note="; ".join(wording.size_limit(surveys)),
            warnings=warnings if complete and not untested else [],
            left_out=wording.refusals({t: surveys[t] for t in done if t in surveys})
            | self._calls.foreign_faults
            | {f"arrays of {each}": why for each, why in (self._unused | broken).items()},
        )
        return report_of_check(report, self.options.rules, targets, results)

    def _is_unsteady(self, test: TestSpec) -> bool:
        ran = self._ran.get(test, ())
        return any(e.gap is Gap.UNSTEADY and not isinstance(e.case, Variation) for e in ran)

    def _finished(self, test: TestSpec, result: Result) -> Result:
        result = result.with_each_finding(lambda f: replace(f, repro=self._define(f.repro)))
        if count := self._calls.avoided.get(test):
            omission = Omission(OmissionKind.REPEATS_CRASH, count)
            result = replace(result, left_out=[*result.left_out, omission])
            result = result if result.cases else replace(result, reason=str(omission))
        if self._is_unsteady(test) and result.verdict is Verdict.PASS:
            return replace(result, verdict=Verdict.SKIP, reason=NOT_DETERMINISTIC)
        return result
