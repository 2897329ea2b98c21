"""An adapter over ctypes gets scripts that work, and `doctor` foresees what a run would meet."""

import subprocess

import pytest

from support import cli, examine, findings, run_script, shows_its_fault

SOURCE = "double scaled(double x) { return x * SCALE; }"
ADAPTER = """
import ctypes
from pathlib import Path
import numpy as np
from dlconform.adapter import Adapter, imports

try:
    lib = ctypes.CDLL(str(Path(__file__).with_name("libscale.so")))
finally:
    pass
function = lib.scaled
function.argtypes = [ctypes.c_double]
for name in ["scaled"]:
    getattr(lib, name).restype = ctypes.c_double
ONE = lib.scaled(1.0) / lib.scaled(1.0)

class Scaling(Adapter):
    library = lib

    def read(self, x):
        return np.array(x)

    @imports("dlpack", "scaled")
    def scale(self, x):
        array = np.from_dlpack(x)
        return array * self.library.scaled(ONE)
"""
CONSUMER = """
import numpy as np
from dlconform.adapter import Adapter, imports

class Mine(Adapter):
    library = np

    def read(self, x):
        return {read}

    @imports("dlpack", "from_dlpack")
    def from_dlpack(self, x):
        return {importing}
"""


def test_a_script_sets_a_ctypes_library_up_as_its_adapter_does(tmp_path):
    def build(scale):
        command = ["cc", "-shared", "-fPIC", f"-DSCALE={scale}", "-xc", "-", "-o", "libscale.so"]
        subprocess.run(command, input=SOURCE, text=True, cwd=tmp_path, check=True)

    (adapter := tmp_path / "scaling.py").write_text(ADAPTER)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    build(2)
    report = examine("", "layout.import.compact", targets=[str(adapter)], protocols=["dlpack"])
    [finding] = findings(report)
    assert shows_its_fault(finding, run_script(finding.repro, elsewhere))
    build(1)
    assert run_script(finding.repro, elsewhere).stdout.count("[1.0]") == 2


@pytest.mark.parametrize(
    ("read", "importing", "status", "words"),
    [
        ("np.array(x)", "np.from_dlpack(None)", 0, "no route works"),
        ("np.array(x) if x.ndim == 2 else typo", "np.from_dlpack(x)", 3, "NameError"),
    ],
)
def test_doctor_foresees_a_run(read, importing, status, words, tmp_path):
    (adapter := tmp_path / "mine.py").write_text(CONSUMER.format(read=read, importing=importing))
    ran = cli("doctor", adapter)
    assert (ran.returncode, words in ran.stdout) == (status, True), ran.stdout + ran.stderr
