"""Runs the candidates for a finding's script, to see whether they fail as its case did."""

from __future__ import annotations

import re
from typing import NamedTuple

import msgspec

from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.reference.producers import NO_READ_ONLY_FLAG
from dlconform.scenario.steps import StepKind
from dlconform.system.death import Died
from dlconform.workers.messages import RunScript
from dlconform.workers.specs import TestSpec

#: From here on an exception has the words of the reference's producer, which a script may replace.
_OURS = re.compile(rf"<(dlconform|__main__)[\w.]* object at |{NO_READ_ONLY_FLAG}")


def _is_alike(found: str, seen: str) -> bool:
    ours = _OURS.search(seen)
    return found.startswith(seen[: ours.start()]) if ours else found == seen


class ScriptFailure(NamedTuple):
    """How a script has failed at its last step."""

    expected: str
    #: The value that it found, the exception, or how the process died.
    actual: str
    #: The class of that value or exception. A death has none.
    type: str = ""


class ScriptTrials:
    """Runs each text once, in a fresh worker."""

    def __init__(self, runner: CaseRunner, test: TestSpec, result: CaseResult) -> None:
        self._runner, self._test, self._result = runner, test, result
        self._failures: dict[str, ScriptFailure | None] = {}
        self._standard: ScriptFailure | None = None
        #: Whether the value differs from one run or script to the next.
        self._varies = result.fault is not None and result.fault.is_about_lifetime

    def shows_the_fault(self, text: str) -> bool:
        """Say whether a script dies of the same signal, or finds the same value or exception."""
        found, standard, result = self._failure(text), self._standard, self._result
        if found is None or bool(found.type) == bool(result.death):
            return False
        if standard is not None:
            is_alike = self._varies or _is_alike(found.actual, standard.actual)
            return is_alike and found._replace(actual=standard.actual) == standard
        if result.death:
            return found.actual == result.death.how
        return self._varies or _is_alike(found.actual, result.found)

    def reworded(self, text: str) -> str:
        """Give the exception that a script meets, if the case's had words of the reference's."""
        found, result = self._failure(text), self._result
        if found is None or result.death or not _OURS.search(result.actual):
            return ""
        return f"{result.label}: {found.actual}" if result.label else found.actual

    def take_as_standard(self, text: str) -> bool:
        """Hold other scripts to how the recorded steps fail as one, and say whether they do.

        That may differ from the case's outcome, which a rule can word in its own way.
        """
        found = self._failure(text)
        if found is None or bool(found.type) == bool(self._result.death):
            return False
        if not self.shows_the_fault(text) and (again := self._run(text)) != found:
            self._varies = again is not None
        self._standard = found
        return True

    def _failure(self, text: str) -> ScriptFailure | None:
        if text not in self._failures:
            self._failures[text] = self._run(text)
        return self._failures[text]

    def _run(self, text: str) -> ScriptFailure | None:
        runner, test = self._runner, self._test
        at_exit, places = self._result.steps[-1].kind is StepKind.EXIT, [""]
        timeout, returned = runner.timeout_of(test), False
        with runner.fresh_worker(test) as worker:
            try:
                value = worker.call(RunScript(text, test.frameworks[-1]), timeout, places)
                returned = True
                if at_exit and self._result.death:
                    worker.exit(timeout)
                return msgspec.convert(value, ScriptFailure) if value else None
            except Died as death:
                is_in_place = places[-1] and returned == at_exit
                return ScriptFailure("", death.how) if is_in_place and not death.hung else None
