"""`dlconform.check_result` puts a returned array under the export rules."""

import ctypes as ct

import numpy as np
import pytest

import dlconform
from dlconform.reference.consumers import managed_in, view_of
from dlconform.reference.memory import place, write_protect
from dlconform.rules.catalogue import FUNCTION_RULES
from support import run_script, shows_its_fault

VALUES = np.arange(1, 301, dtype="float32")


class Wrapper:
    """Exports a NumPy array by DLPack, and lets a subclass spoil the export."""

    def __init__(self):
        self.array = VALUES.copy()

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **keywords):
        capsule = self.array.__dlpack__(**keywords)
        self.spoil(managed_in(capsule))
        return capsule

    def spoil(self, managed):
        pass


class WrongType(Wrapper):
    def spoil(self, managed):
        managed.dl_tensor.code = 0


class WrongDevice(Wrapper):
    def __dlpack_device__(self):
        return 1, 1


class Unflagged(Wrapper):
    def __init__(self):
        self.array = place(VALUES)
        write_protect(self.array)


class NoDeleter(Wrapper):
    def spoil(self, managed):
        managed.deleter = None


class Unowned(Wrapper):
    def __init__(self):
        self.owner = VALUES.copy()
        self.array = view_of(self.owner.ctypes.data, "float32", VALUES.shape, None)


class NeedsTheGil(Wrapper):
    def spoil(self, managed):
        # This function allocates with Python's allocator, as a careless deleter would free with it.
        managed.deleter = ct.cast(ct.pythonapi.PyDict_New, ct.c_void_p).value


FAULTS = {
    WrongType: "layout.result.values",
    WrongDevice: "protocol.result.well-formed",
    Unflagged: "writability.result.flag",
    NoDeleter: "ownership.result.releases",
    Unowned: "ownership.result.outlives",
    NeedsTheGil: "ownership.result.foreign-thread",
}


def test_every_rule_has_a_planted_fault():
    assert {*FAULTS.values()} == {id for id, r in FUNCTION_RULES.items() if r.side == "result"}


@pytest.mark.parametrize(("function", "rule"), FAULTS.items())
def test_a_fault_is_found_and_its_script_shows_it(function, rule, tmp_path):
    with pytest.raises(dlconform.Nonconforming) as raised:
        dlconform.check_result(function, equals=VALUES, jobs=1)
    finding = {result.rule: each for result, each in raised.value.report.findings()}[rule]
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path))


def test_a_sound_array_passes_every_rule():
    report = dlconform.check_result(Wrapper, equals=range(1, 301), jobs=1)
    assert {result.rule for result in report.select(verdict="pass")} == {*FAULTS.values()}


def test_a_result_that_is_no_array_is_an_error():
    with pytest.raises(dlconform.BadInput, match="it returns a list, which has no such export"):
        dlconform.check_result(lambda: [1], equals=[1])
