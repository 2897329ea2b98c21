"""Adds the suite to a pytest session. Frameworks run in the engine's workers, never in pytest."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from dlconform.devices import HOST
from dlconform.engine.environment import Environment
from dlconform.engine.plan import skip_reason
from dlconform.engine.results import key_of
from dlconform.engine.session import Session
from dlconform.pytest_plugin.items import Check, Failure, Tolerated
from dlconform.pytest_plugin.options import REPEATED
from dlconform.settings import configured
from dlconform.workers.specs import TestSpec
from dlconform_reports import wording
from dlconform_reports.changes import Change
from dlconform_reports.controls import printable
from dlconform_reports.errors import BadInput
from dlconform_reports.judgement import nothing_ran
from dlconform_reports.model import Result, Run, Verdict


def without_test_paths(config: pytest.Config, words: list[str]) -> list[str]:
    """Give back to pytest the path that `--dlconform tests` has taken for a target."""

    def is_test_path(word: str) -> bool:
        path = config.invocation_params.dir / word.partition("::")[0]
        if path.is_dir():  # A framework's checkout has a folder of its own name.
            return word.lower() not in Environment().adapters
        return path.is_file() and any(map(path.match, config.getini("python_files")))

    if paths := list(filter(is_test_path, words)):
        typed = config.args_source is config.ArgsSource.ARGS
        config.args[:] = [*paths, *config.args] if typed else paths
    return [word for word in words if word not in paths]


class Suite:
    """The plugin that is registered once --dlconform is given."""

    #: Known from collection on. Under xdist, only its workers collect.
    run: Run

    def __init__(self, config: pytest.Config, typed: dict[str, Any]) -> None:
        self._typed, self._stack = typed, ExitStack()
        # Each of xdist's workers has a session of its own, so the cores are already taken.
        shared = {"jobs": 1} if hasattr(config, "workerinput") else {}
        try:
            here = configured(Path.cwd())
            project = here if here.source else configured(config.rootpath)
            self.settings = project.updated(**shared | typed)
            options, self.policy = self.settings.prepared()
            self.session = Session(options)
        except BadInput as error:
            raise pytest.UsageError(f"dlconform: {printable(str(error))}") from None
        config.add_cleanup(self._stack.close)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Add the suite's tests to whatever else the session collects."""
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            tests = Tests.from_parent(collector, name="dlconform", nodeid="dlconform", suite=self)
            report.result.append(tests)
        return report

    def pytest_report_collectionfinish(self) -> list[str]:
        """Name the tested versions above the results."""
        return [f"dlconform: {wording.environment(self.run)}"] if hasattr(self, "run") else []

    def checks(self, parent: pytest.Collector) -> Iterator[Check]:
        """Plan the run, and yield an item for each test and each target that fails to load."""
        specs = self._stack.enter_context(self.session.planned())
        self.run = self.session.description()
        check = partial(Check.from_parent, parent, environment=wording.environment(self.run))
        for name in self.session.broken:
            yield check(name=f"loads[{wording.one_line(name)}]", body=partial(self._broken, name))
        capabilities = self.session.capabilities
        if not self.run.shard and all(skip_reason(spec, capabilities) for spec in specs):
            message = wording.one_line(nothing_ran(self.session.broken))
            yield check(name="selection", body=partial(_fail, message))
        for tests in _by_frameworks(specs):
            for at, each in enumerate(tests, 1):
                body = partial(self._evaluate, each, last=at == len(tests))
                yield check(name=self._name(each[0]), body=body)
        if self.policy.expectations is not None:
            yield check(name="expectations-match", body=partial(self._leftovers, specs))

    def _name(self, spec: TestSpec) -> str:
        """Name a test, using only characters that -k understands."""
        device = "" if spec.device == HOST else f"-{spec.device.name}"
        suffix = device + ("-simulated" if spec.device.simulated else "")
        return wording.one_line(f"{spec.rule}[{spec.producer}-to-{spec.consumer}{suffix}]")

    def _broken(self, name: str) -> None:
        message = wording.one_line(f"{name} was not tested: {self.session.broken[name]}")
        if name not in self.run.partners and not self.settings.targets:
            pytest.skip(message)
        raise Failure(message)

    def _evaluate(self, specs: Sequence[TestSpec], *, last: bool) -> None:
        results = self.session.evaluate(specs, last=last)
        errors = [
            f"dlconform or an adapter went wrong, not the framework.\n{r.key.where}: {r.reason}"
            for r in results
            if r.verdict is Verdict.ERROR
        ]
        changes = (self.policy.change(result, self.run) for result in results)
        self._judge([change for change in changes if change], errors)
        if faulty := [result for result in results if result.findings]:
            reasons = (self.policy.tolerance(result, self.run) for result in faulty)
            raise Tolerated(wording.one_line("; ".join(dict.fromkeys(reasons))))
        if doubts := [wording.unconfirmed(r, each) for r in results for each in r.unconfirmed]:
            pytest.skip(wording.one_line(doubts[0]))
        if all(result.verdict is not Verdict.PASS for result in results):
            pytest.skip(_why_unrun(results))

    def _leftovers(self, specs: Sequence[TestSpec]) -> None:
        assert self.policy.expectations is not None
        keys = map(key_of, specs)
        self._judge(list(self.policy.expectations.leftovers(self.run, keys)))

    def _judge(self, changes: Sequence[Change], errors: Sequence[str] = ()) -> None:
        failing = [change for change in changes if self.policy.fails(change)]
        story = [wording.failure(failing), *self._how_to_update()] if failing else []
        if errors or story:
            raise Failure("\n\n".join([*errors, *story]))

    def _how_to_update(self) -> Iterator[str]:
        if self.policy.expectations is None:
            return
        flags = {setting: name for name, setting in REPEATED.items()}
        words = ["dlconform", "run", *self._typed.get("targets", ())]
        for setting, value in self._typed.items():
            flag = flags.get(setting, setting.replace("_", "-"))
            values = value if isinstance(value, list) else [value]
            words += (f"--{flag}={each}" for each in values if setting != "targets")
        update = wording.update_command("report.json", self.policy.expectations.path)
        yield f"To accept this:\n  {shlex.join(words)} --json report.json\n  {update}"


class Tests(pytest.Collector):
    """Collects an item for each test that the suite plans."""

    def __init__(self, *, suite: Suite, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._suite = suite

    def collect(self) -> Iterator[Check]:
        """Yield the items. Bad input becomes an error of collection, without a traceback."""
        try:
            yield from self._suite.checks(self)
        except BadInput as error:  # Such as a device that is not there.
            raise self.CollectError(f"dlconform: {printable(str(error))}") from None


def _by_frameworks(specs: Sequence[TestSpec]) -> list[list[list[TestSpec]]]:
    """Group the specs into pytest's tests, and those into lists that load the same frameworks."""
    groups: dict[frozenset[str], dict[tuple[str, ...], list[TestSpec]]] = {}
    for spec in specs:
        names = frozenset((spec.frameworks[0], spec.frameworks[-1]))
        tests = groups.setdefault(names, defaultdict(list))
        tests[spec.rule, spec.producer, spec.consumer].append(spec)
    return [list(tests.values()) for tests in groups.values()]


def _why_unrun(results: Sequence[Result]) -> str:
    telling = next((result for result in results if result.route), results[0])
    return wording.one_line(f"{telling.verdict}: {telling.reason}")


def _fail(message: str) -> None:
    raise Failure(message)
