"""The vocabulary of rules: expressions, steps, and the two roles."""

import threading
import weakref
from contextlib import closing

import numpy as np
import pytest

from dlconform.adapter import Route
from dlconform.backends.registry import BACKENDS
from dlconform.cases.model import Native
from dlconform.devices import HOST, Device
from dlconform.expressions import Var, evaluate, lift
from dlconform.protocols.registry import PROTOCOLS
from dlconform.reference.producers import Interface
from dlconform.repro.assemble import assemble
from dlconform.repro.recorder import ScriptRecorder
from dlconform.scenario.checkup import Checkup
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable, Refused, Violation
from dlconform.scenario.faults import WRONG_VALUES
from dlconform.scenario.framework import Framework
from dlconform.scenario.introspection import capabilities_of
from dlconform.scenario.reference import Reference
from dlconform.scenario.steps import Responsibility, Step
from dlconform.system import facilities
from dlconform_frameworks.numpy import NumPy
from support import examine, run_script


@pytest.mark.parametrize("use", [lambda x: x == 1, lambda x: x != 1, lambda x: x < 1, bool, list])
def test_an_expression_has_no_value_until_it_is_run(use):
    with pytest.raises(TypeError):
        use(Var("x", 1))


def test_a_device_has_a_kind_and_an_index():
    simulated = BACKENDS["cuda-sim"].device
    assert (simulated.kind, simulated.name, simulated.dl_device) == ("cuda", "cuda-sim", (2, 0))
    assert (Device("cuda", 1).dl_device, HOST.dl_device) == ((2, 1), (1, 0))


@pytest.mark.parametrize("protocol", ["dlpack", "array-interface", "buffer"])
@pytest.mark.parametrize("producing", ["reference", "numpy"])
@pytest.mark.parametrize("consuming", ["reference", "numpy"])
def test_the_reference_and_a_framework_can_each_play_both_roles(protocol, producing, consuming):
    with closing(CaseContext()) as ctx:
        has = capabilities_of(NumPy(), HOST, Checkup())
        routes = has.route("export", protocol), has.route("import", protocol)
        participants = {
            "reference": Reference(ctx, PROTOCOLS[protocol]),
            "numpy": Framework(ctx, "numpy", NumPy(), has, PROTOCOLS[protocol], *routes),
        }
        producer, consumer = participants[producing], participants[consuming]
        imported = consumer.receive(producer, producer.make(Native("int16")), "int16")
        assert evaluate(consumer.read(imported)).tolist() == [[1, 2, 3], [4, 5, 6]]
        ctx.clean_up()


def test_what_numpy_cannot_view_is_no_refusal_of_a_route_that_takes_its_arrays():
    with closing(CaseContext()) as ctx, pytest.raises(Inapplicable, match="NumPy cannot view"):
        unviewable = Var("offer", Interface(np.ones(2), typestr="nonsense"))
        route = Route("import", "array-interface", "from_numpy", form="ndarray")
        ctx.attempt(None, Reference(ctx, PROTOCOLS[route.protocol]).offering(unviewable, route))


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
