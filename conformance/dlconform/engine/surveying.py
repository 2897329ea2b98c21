"""Has a worker load a target and say what it offers."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from dlconform.adapter import CPU, CUDA
from dlconform.scenario.survey import Survey
from dlconform.targets import Target
from dlconform.workers.pool import IMPORT_SECONDS, ImportFailed, Kit, Pool
from dlconform.workers.process import RETRIES, Died


def survey_of(pool: Pool, timeout: float, target: Target) -> Survey | str:
    """The survey, or why the target cannot be tested."""
    try:
        # It may be the fork that it cannot bear. A CUDA driver that has started does not.
        with suppress(Died):
            found = _understood(_ask(pool, timeout, target, spawn=False))
            if isinstance(found, Survey) or target.device != CUDA:
                return found
        found = _understood(_ask(pool, IMPORT_SECONDS, target, spawn=True))
    except ImportFailed as error:
        return str(error)
    except Died as death:
        return f"the process {death.how} on its first arrays"
    return replace(found, fork_safe=False) if isinstance(found, Survey) else found


def _ask(pool: Pool, seconds: float, target: Target, spawn: bool, retries: int = RETRIES) -> Any:
    try:
        with pool.fresh(Kit((target,)), spawn=spawn) as worker:
            return worker.ask(seconds, op="survey", name=target.name, device=target.device)
    except Died as death:
        if not (death.killed and retries):
            raise
    return _ask(pool, seconds, target, spawn, retries - 1)


def _understood(answer: dict[str, Any]) -> Survey | str:
    if "survey" not in answer:
        return answer.get("unusable") or f"its adapter is wrong. {answer['error']}"
    survey = Survey.from_json(answer["survey"])
    problems = "; ".join(survey.problems)
    if survey.device != CPU and problems.startswith("make:"):
        return f"it cannot make an array on the device. {problems}"
    return f"its adapter is wrong. {problems}" if problems else survey
