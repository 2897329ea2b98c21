"""TorchSharp's adapter. These need the environment of its recording, and a build of it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dlconform_reports import files
from dlconform_reports.bugs import bugs
from support import cli

pytest.importorskip("pythonnet", reason="needs the environment of the recording `torchsharp`")

FOLDER = "DLCONFORM_TORCHSHARP"
needs_a_build = pytest.mark.skipif(not os.environ.get(FOLDER), reason=f"needs {FOLDER}")


def complaint(**variables):
    ran = cli("doctor", "torchsharp", **variables)
    assert ran.returncode == 3 and "Traceback" not in ran.stdout + ran.stderr
    return " ".join(ran.stdout.split())


def test_a_missing_folder_or_file_is_named(tmp_path):
    assert f"Set {FOLDER} to a folder" in complaint(**{FOLDER: ""})
    assert "there is no folder" in complaint(**{FOLDER: str(tmp_path / "absent")})
    assert "has no TorchSharp.dll" in complaint(**{FOLDER: str(tmp_path)})


@needs_a_build
def test_a_libtorch_that_does_not_match_is_named(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import torch; torch.__version__ = '2.3.0'")
    assert "They must share one libtorch: install torch==" in complaint(PYTHONPATH=str(tmp_path))


@needs_a_build
def test_a_native_library_that_cannot_be_loaded_is_named(tmp_path):
    shutil.copy(Path(os.environ[FOLDER], "TorchSharp.dll"), tmp_path)
    (native := tmp_path / "runtimes" / "linux-x64" / "native").mkdir(parents=True)
    (native / "libLibTorchSharp.so").write_text("not a library")
    assert "does not fit this PyTorch's libtorch" in complaint(**{FOLDER: str(tmp_path)})


@needs_a_build
def test_only_its_own_fault_is_charged_to_torchsharp_and_in_its_own_words(tmp_path):
    rules = ["writability.import.*", "layout.import.empty", "*.clean-exit", "*.storage-stable"]
    options = [f"--rule={rule}" for rule in rules]
    cli("run", "torchsharp", "--profile=quick", "--json=report.json", *options, cwd=tmp_path)
    report = files.load(tmp_path / "report.json")
    [bug] = bugs(report)
    assert bug.title.startswith("`Storage.data_ptr` of an array, then `x.Dispose()`")
    assert (bug.verdict, bug.marks) == ("hazard", ["documented"])
    assert not report.select(verdict="error")
    assert report.select("ownership.pair.clean-exit", verdict="pass")


@needs_a_build
def test_a_scope_does_not_end_the_tensors_of_other_lifetimes():
    program = """
import numpy as np
from dlconform_frameworks.torchsharp.bridge import sharp_tensor
scoped, *others = (sharp_tensor(np.ones(1), end) for end in ("scope", "dispose", "finalizer"))
scoped.dispose()
print([each.tensor.IsInvalid for each in (scoped, *others)])
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("[True, False, False]\n", "")
