"""`c:PATH`, as the engine sees it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from dlconform.cases.model import Case
from dlconform.devices import CPU
from dlconform.engine.environment import Environment
from dlconform.engine.kinds import CapabilitiesByName, TargetKind, missing_ability
from dlconform.engine.proof import Proof, Recurrence
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.engine.scripts import Script, alarm_for, tries_of
from dlconform.rules.catalogue import RULES
from dlconform.scenario.capabilities import Capabilities, SkipReason
from dlconform.targets.c_library import fitting
from dlconform.targets.c_library.inspection import hooks_of
from dlconform.targets.c_library.routes import ways_of
from dlconform.targets.c_library.scripts import c_program
from dlconform.targets.c_library.survey import with_accepted
from dlconform.targets.c_library.symbols import ADOPTS, is_legacy
from dlconform.targets.c_library.target import NOTHING_TO_TEST, CLibraryTarget
from dlconform.workers.specs import TestSpec
from dlconform.workers.target import Target
from dlconform_reports.errors import BadInput

PREFIX = "c:"
_SUFFIX = re.compile(r"(\.so(\.\d+)*|\.dylib)$")


class CLibraries(TargetKind):
    """A library is named after its file, so that its findings are the same wherever it is built."""

    name = CLibraryTarget.kind
    precedence = 1

    def parse(self, word: str, environment: Environment) -> Target | None:
        if not word.lower().startswith(PREFIX):
            if _SUFFIX.search(word):
                raise BadInput(
                    f"unknown target {word!r}. For a shared library, write {PREFIX}{word}."
                )
            return None
        if not (written := word[len(PREFIX) :]):
            raise BadInput(f"{PREFIX!r} names no library. Write {PREFIX}PATH.")
        if not environment.device.is_host:
            raise BadInput(f"{PREFIX}{written} can be tested only with --device {CPU}")
        path = Path(os.path.expanduser(written))  # noqa: PTH111  This leaves an unknown user as it is.
        hooks, name = hooks_of(path, environment.python), PREFIX + _SUFFIX.sub("", path.name)
        return CLibraryTarget(name, str(path.absolute()), hooks, device=environment.device)

    def anchored(self, word: str, anchor: Callable[[str], str]) -> str | None:
        library = word[len(PREFIX) :]
        return PREFIX + anchor(library) if word.lower().startswith(PREFIX) and library else None

    def studied(
        self, runner: CaseRunner, capabilities: Capabilities, plain: Mapping[TestSpec, CaseResult]
    ) -> Capabilities:
        return with_accepted(runner, capabilities, plain)

    def objection(self, test: TestSpec, capabilities: CapabilitiesByName) -> SkipReason | None:
        """Match abilities alone. The rule's other requirements are about calls in Python."""
        return (
            _unfit_pairing(test, capabilities)
            or missing_ability(test, capabilities)
            or fitting.no_case_fits(test, capabilities)
        )

    def fit(
        self, cases: list[Case], test: TestSpec, capabilities: CapabilitiesByName
    ) -> Iterable[Case]:
        return fitting.fit(cases, test, capabilities)

    def script(self, runner: CaseRunner, test: TestSpec, proof: Proof, title: str) -> Script:
        """Write a program in C, unless a partner takes part."""
        if len(set(test.frameworks)) > 1:
            return super().script(runner, test, proof, title)
        result, repeats = proof.result, proof.recurrence is Recurrence.AFTER_REPEATS
        earlier = [(each.test, each.case, each.times) for each in proof.history if not repeats]
        text = c_program(
            [*earlier, (test, result.case, tries_of(test, proof))],
            runner.capabilities,
            str(runner.targets[test.frameworks[0]].files[0]),
            title,
            kind=result.kind or "",
            died=result.death is not None,
            alarm=alarm_for(result, runner.timeout_of(test)),
        )
        return Script(text, "c", has_the_steps=False)


def _unfit_pairing(test: TestSpec, capabilities: CapabilitiesByName) -> SkipReason | None:
    """Object to a library in the middle, or paired with itself to no purpose."""
    bare = RULES[test.rule].bare
    if bare is None or test.via:
        return NOTHING_TO_TEST
    if len(test.frameworks) == 1 or test.producer != test.consumer:
        return None
    if not bare.check:
        return SkipReason("skip", "a C library is not paired with itself. Name a partner.")
    out, into = ways_of(test, capabilities)
    fits = into.hook in ADOPTS and is_legacy(into.hook) == is_legacy(out.hook)
    return None if fits else SkipReason("skip", "it does not adopt what it exports")
