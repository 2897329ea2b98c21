"""The vocabulary of rules: expressions, steps, and the two roles."""

import threading
import weakref
from contextlib import closing

import numpy as np
import pytest

from dlconform.expressions import Var, evaluate, lift
from dlconform.repro.assemble import assemble
from dlconform.repro.recorder import ScriptRecorder
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Refused, Violation
from dlconform.scenario.faults import WRONG_VALUES
from dlconform.scenario.steps import Responsibility, Step
from dlconform.system import facilities
from support import examine, run_script


@pytest.mark.parametrize("use", [lambda x: x == 1, lambda x: x != 1, lambda x: x < 1, bool, list])
def test_an_expression_has_no_value_until_it_is_run(use):
    with pytest.raises(TypeError):
        use(Var("x", 1))


def note_release(array, threads):
    weakref.finalize(array, lambda: threads.append(threading.get_ident()))


def test_a_step_runs_on_the_thread_that_it_names_and_so_does_its_script(tmp_path):
    steps = []
    with closing(CaseContext(recorder=ScriptRecorder(steps.append))) as ctx:
        ident = lift(threading).get_ident()
        threads = ctx.let("threads", lift(list)())
        array = ctx.attempt("array", lift(np).ones(2), thread="first")
        ctx.do(lift(note_release)(array, threads))
        ctx.do(threads.append(ident))
        ctx.do(threads.append(ident), thread="first")
        ctx.tolerate(threads.append(ident), thread="second")
        ctx.drop(array, thread="second")
        main, first, second, releasing = evaluate(threads)
        assert len({main, first, second}) == 3 and releasing == second
        with pytest.raises(Violation):
            ctx.check("released on", threads.index(threads[3]), 0, WRONG_VALUES)
    ran = run_script(assemble(steps, "", died=False), tmp_path)
    assert (ran.returncode, ran.stdout.split()[-1]) == (1, "2"), ran.stderr


def test_a_refusal_on_another_thread_is_a_refusal():
    with closing(CaseContext()) as ctx, pytest.raises(Refused, match="ValueError"):
        ctx.attempt(None, lift(int)("x"), thread="other")


def test_recording_changes_no_wait_and_the_owner_is_no_step():
    sent = []
    ctx = CaseContext(recorder=ScriptRecorder(sent.append))
    assert ctx.release_timeout == CaseContext().release_timeout
    assert ctx.release_timeout < CaseContext(confirming=True).release_timeout
    ctx.set_owner("somebody")
    ctx.collect()
    assert [type(each) for each in sent] == [Responsibility, Step]


@pytest.mark.parametrize(
    ("facility", "rule"),
    [
        ("POISONED_HEAP", "ownership.export.outlives-source"),
        ("MEMORY_COUNTS", "ownership.export.releases"),
        ("MEMORY_COUNTS", "ownership.pair.no-leak"),
        ("THREAD_SCHEDULING", "aliasing.pair.copied-at-once"),
    ],
)
def test_a_rule_is_skipped_without_the_facility_that_it_needs(facility, rule, library):
    lacking = f"""
        from dlconform.system.facilities import {facility}
        object.__setattr__({facility}, "is_available", lambda: False)
    """
    report = examine("", rule, targets=[library(lacking)], protocols=["dlpack"])
    assert report.results and {each.verdict for each in report.results} <= {"skip", "unsupported"}
    assert getattr(facilities, facility).description in report.results[0].reason
