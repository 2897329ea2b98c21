"""Checks the recorded calls once the tests have run, and tells pytest how that went."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from dlconform.functions.request import TIMEOUT, policy_of_check
from dlconform.paths import check_outputs
from dlconform.recording import summary
from dlconform.recording.log import Log
from dlconform.recording.replay import replayed
from dlconform.settings import Settings
from dlconform_reports import files, wording
from dlconform_reports.controls import printable
from dlconform_reports.errors import BadInput
from dlconform_reports.judgement import Judgement, judge
from dlconform_reports.model import Verdict

#: The settings that a check of recorded calls takes from the command line.
_SETTINGS = "jobs", "timeout", "expect", "fail_on"


class Checking:
    """The plugin of the process that the user has started."""

    def __init__(
        self, config: pytest.Config, modules: Sequence[str], typed: dict[str, Any], folder: Path
    ) -> None:
        self._config, self._modules, self._folder = config, modules, folder
        given = {name: value for name, value in typed.items() if name in _SETTINGS}
        json = config.getoption("dlconform_json")
        self._json = config.invocation_params.dir / json if json else None
        try:
            self._settings = Settings(timeout=TIMEOUT, fail_on="hazard").updated(**given)
            self._policy = policy_of_check(self._settings, [], "--dlconform-json=report.json")
            check_outputs([self._json], [self._settings.expect])
        except BadInput as error:
            raise pytest.UsageError(f"dlconform: {printable(str(error))}") from None
        self._log, self._error = Log(), ""
        self._judgement: Judgement | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Once the tests have run, check the calls that they made."""
        ran = yield
        self._log = Log.merged(self._folder)
        if self._config.option.collectonly or (session.testsfailed and not self._log.functions):
            return ran
        if not any(each.kept for each in self._log.functions.values()):
            modules = " or ".join(self._modules)
            self._error = f"no call of a public function of {modules} was recorded"
            return ran
        report = replayed(self._log, self._settings, self._show_progress)
        self._judgement = judge(report, self._policy, named=False)
        if not any(result.cases for result in report.results):
            self._error = "none of the recorded calls could be made again"
        try:
            if self._json:
                files.save(report, self._json)
        except BadInput as error:
            self._error = str(error)
        return ran

    def _show_progress(self, done: int, total: int) -> None:
        """Print a dot for each function, in rows that end with a count."""
        if (terminal := self._config.pluginmanager.get_plugin("terminalreporter")) is None:
            return
        if done == 0:
            functions = wording.counted(total, "function")
            terminal.write_line(f"\ndlconform: checking the recorded calls of {functions}")
        else:
            ending = f" [{done}/{total}]\n" if done == total or done % 64 == 0 else ""
            terminal.write(f".{ending}", flush=True)

    @property
    def _fails(self) -> bool:
        changes = self._judgement.changes if self._judgement else []
        return any(map(self._policy.fails, changes))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Turn a green session red if the check has failed, or could not be made."""
        if session.exitstatus == pytest.ExitCode.OK and self._error:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif session.exitstatus == pytest.ExitCode.OK and self._fails:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Print what the check found."""
        if not (self._judgement or self._error):
            return
        report = self._judgement.report if self._judgement else None
        faulty = summary.faulty_functions(report, self._mildest) if report else {}
        for name, text in summary.details(faulty) if self._policy.expectations is None else ():
            terminalreporter.write_sep("_", printable(name), red=True, bold=True)
            terminalreporter.write_line(text)
        terminalreporter.write_sep("=", f"dlconform: {', '.join(self._modules)}")
        for paragraph in summary.remarks(report, self._log, faulty):
            terminalreporter.write_line(paragraph)
        for name, found in faulty.items():
            terminalreporter.write_line(summary.fault_line(name, found), red=True)
        for line in self._departures():
            terminalreporter.write_line(line)
        if report:
            tally = summary.tally(report, self._log, len(faulty))
            terminalreporter.write_line(tally, bold=True, red=self._fails, green=not self._fails)
        if self._error:
            terminalreporter.write_line(printable(f"ERROR: {self._error}"), red=True, bold=True)

    @property
    def _mildest(self) -> Verdict:
        return Verdict.WARN if self._settings.fail_on == "warn" else Verdict.HAZARD

    def _departures(self) -> list[str]:
        if self._judgement is None or (expectations := self._policy.expectations) is None:
            return []
        changes = self._judgement.changes
        lines = [f"Against {expectations.path}: {wording.tally(changes)}."]
        if changes:
            first = "" if self._json else "run again with --dlconform-json=report.json, then "
            command = wording.update_command(self._json or "report.json", expectations.path)
            lines = [wording.failure(changes), *lines, f"To accept this, {first}run:\n  {command}"]
        return lines
