"""How TorchSharp is loaded. These need the environment of its recording, and a build of it."""

import os
import shutil
from pathlib import Path

import pytest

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
