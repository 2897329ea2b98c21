"""The package works once it is installed, away from the checkout and with only NumPy beside it."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from support import ROOT

pytestmark = [pytest.mark.install, pytest.mark.xdist_group("install")]

ENVIRONMENT = {name: value for name, value in os.environ.items() if name[:6] != "PYTHON"}


def call(*command, cwd, status=0):
    ran = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as a new repository, with nothing built in it."""
    copy = tmp_path_factory.mktemp("source")
    listed = call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in (name for name in listed.splitlines() if (ROOT / name).exists()):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        call("git", *command, cwd=copy)
    return copy


def wheel(source):
    call(sys.executable, "-m", "build", cwd=source)  # By way of the source distribution.
    [built] = (source / "dist").glob("*.whl")
    assert "abi3" in built.name
    return built


def git_url(source):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(
    ("requirement", "options"),
    [
        (wheel, ["--rule", "*.pair.round-trip-chain", "--rule", "layout.pair.values"]),
        (git_url, ["--rule", "layout.pair.values", "--profile", "quick"]),
    ],
)
def test_an_installed_copy_tests_numpy(requirement, options, source, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    scripts = tmp_path / "env" / "bin"
    call(scripts / "pip", "install", "--no-compile", requirement(source), cwd=tmp_path)

    output = call(
        scripts / "dlconform", "run", "numpy", "--protocol=dlpack", *options, cwd=tmp_path
    )
    assert "shared" in output
    assert " pass" in output
    for name, package in (("torch", "torch"), ("dali", "nvidia-dali-cuda130")):
        refusal = call(scripts / "dlconform", "run", name, cwd=tmp_path, status=2)
        assert f"{name} is not installed. Install it with: pip install {package}" in refusal
    default = call(scripts / "dlconform", "run", "--rule", "layout.import.compact", cwd=tmp_path)
    assert default.startswith("numpy ")
    (tmp_path / "job.py").write_text("import numpy; numpy.frombuffer(bytes(8))")
    assert "shared   job.py:1" in call(scripts / "dlconform", "watch", "job.py", cwd=tmp_path)
    for name in ("schema.json", "dlconform.h", "checks.c"):
        assert list((tmp_path / "env").glob(f"lib/*/site-packages/dlconform*/**/{name}"))
