"""The cases of a run: generated once, and the same for every framework."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import cycle, product
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any

from dlconform.adapter import CUDA_INTERFACE, DLPACK
from dlconform.cases.codec import decode, identity
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.engine.plan import Surveys, subject
from dlconform.rules.definition import Rule
from dlconform.scenario.lent import INTERFACE_VERSION
from dlconform.workers.cell import Cell
from dlconform.workers.process import RETRIES, Stopped

#: How many cases are generated for each family, after its sweep.
PROFILES = {"quick": 0, "default": 40, "thorough": 1000}

#: Fewer cases than this are not worth a further process, which must import Hypothesis.
_SHARE = 2000


@cache
def sweep(family: str) -> list[Case]:
    return list(FAMILIES[family].sweep())


class Corpus:
    def __init__(self, seed: int, count: int, stop: threading.Event, jobs: int = 1) -> None:
        self._seed, self._count, self._stop, self._jobs = seed, count, stop, jobs
        self.generated: dict[str, list[Case]] = {}

    def generate(self, rules: Iterable[Rule]) -> None:
        """Draw what these rules need. A family's cases do not depend on what else is drawn."""
        names = {rule.cases for rule in rules if FAMILIES[rule.cases].strategy}
        wanted = sorted(names - set(self.generated))
        if not self._count or not wanted:
            return
        parts = max(1, min(self._jobs, len(wanted), len(wanted) * self._count // _SHARE))
        with ThreadPoolExecutor(parts) as threads:
            for drawn in threads.map(self._draw, (wanted[at::parts] for at in range(parts))):
                self.generated |= drawn

    def _draw(self, names: list[str]) -> dict[str, list[Case]]:
        arguments = [str(self._seed), str(self._count), *names]
        command = [sys.executable, "-P", "-m", "dlconform.cases.generate", *arguments]
        for _ in range(RETRIES):
            status, output, errors = self._communicate(command)
            if status >= 0:  # Otherwise it was killed from outside.
                break
        if status:
            raise RuntimeError(f"generating cases failed:\n{errors.decode(errors='replace')}")
        return {name: [*map(decode, cases)] for name, cases in json.loads(output).items()}

    def _communicate(self, command: list[str]) -> tuple[int, bytes, bytes]:
        lifeline, ours = os.pipe()
        with (
            os.fdopen(lifeline, "rb") as stdin,
            os.fdopen(ours, "wb"),
            Popen(
                command, stdin=stdin, stdout=PIPE, stderr=PIPE, start_new_session=True
            ) as process,
        ):
            while not self._stop.is_set():
                with suppress(TimeoutExpired):
                    output, errors = process.communicate(timeout=0.1)
                    return process.returncode, output, errors
            process.kill()
        raise Stopped

    def cases(self, rule: Rule, cell: Cell, surveys: Surveys) -> list[Case]:
        """The sweep with every choice of options, then the generated cases with one each."""
        choices = options(rule, cell, surveys)
        pairs = [
            *product(sweep(rule.cases), choices),
            *zip(self.generated.get(rule.cases, ()), cycle(choices)),
        ]
        cases = (replace(c, options={**c.options, **extra}) if extra else c for c, extra in pairs)
        return distinct(cases, rule, cell, surveys)


def options(rule: Rule, cell: Cell, surveys: Surveys) -> list[dict[str, Any]]:
    survey, route = subject(cell, surveys)
    assert route is not None
    vary = dict(rule.vary or {})
    if (route.side, route.protocol) == ("import", CUDA_INTERFACE) and rule.area != "streams":
        vary[INTERFACE_VERSION] = (3, 2)
    values = (each(survey, route) if callable(each) else each for each in vary.values())
    return [dict(zip(vary, choice, strict=True)) for choice in product(*values)]


def distinct(cases: Iterable[Case], rule: Rule, cell: Cell, surveys: Surveys) -> list[Case]:
    """Where a case has no say in the kind of capsule, its two kinds are one input."""
    route = subject(cell, surveys)[1]
    assert route is not None
    fixed = route.carrier == "legacy-capsule" or cell.protocol != DLPACK or rule.side == "pair"
    unique = (replace(case, legacy=False) if fixed and case.legacy else case for case in cases)
    return list({identity(case): case for case in unique}.values())
