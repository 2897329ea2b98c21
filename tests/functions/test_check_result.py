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


class Misdescribed(Wrapper):
    """Has the wrong dtype, and a deleter that uses Python's allocator without taking the GIL."""

    def spoil(self, managed):
        managed.dl_tensor.code = 0
        managed.deleter = ct.cast(ct.pythonapi.PyDict_New, ct.c_void_p).value


class Careless(Wrapper):
    """Names the wrong device, hides that its memory is read-only, and never frees it."""

    def __init__(self):
        self.array = place(VALUES)
        write_protect(self.array)

    def __dlpack_device__(self):
        return 1, 1

    def spoil(self, managed):
        managed.deleter = None


class Unowned(Wrapper):
    def __init__(self):
        self.owner = VALUES.copy()
        self.array = view_of(self.owner.ctypes.data, "float32", VALUES.shape, None)


FAULTS = {
    Misdescribed: {"layout.result.values", "ownership.result.foreign-thread"},
    Careless: {
        "protocol.result.well-formed",
        "writability.result.flag",
        "ownership.result.releases",
    },
    Unowned: {"ownership.result.outlives"},
}
EVERY_RULE = {id for id, rule in FUNCTION_RULES.items() if rule.side == "result"}


def test_every_rule_has_a_planted_fault():
    assert set().union(*FAULTS.values()) == EVERY_RULE


@pytest.mark.parametrize(("function", "rules"), FAULTS.items())
def test_each_fault_is_found_and_its_script_shows_it(function, rules, tmp_path):
    with pytest.raises(dlconform.Nonconforming) as raised:
        dlconform.check_result(function, equals=VALUES, jobs=1)
    found = {result.rule: each for result, each in raised.value.report.findings()}
    assert rules <= found.keys()
    for finding in map(found.get, rules):
        assert shows_its_fault(finding, run_script(finding.repro, tmp_path))


def test_a_sound_array_passes_every_rule():
    report = dlconform.check_result(Wrapper, equals=range(1, 301), jobs=1)
    assert {result.rule for result in report.select(verdict="pass")} == EVERY_RULE


def test_a_result_that_is_no_array_is_an_error():
    with pytest.raises(dlconform.BadInput, match="it returns a list, which has no such export"):
        dlconform.check_result(lambda: [1], equals=[1])
