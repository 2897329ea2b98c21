"""The nanobind example builds and passes away from the checkout, and careless kin of it fail."""

import importlib
import os
import shutil
import subprocess
import sys
import sysconfig

import nanobind
import pytest

import dlconform
from support import LIBRARIES, ROOT, run_script, shows_its_fault

pytestmark = pytest.mark.xdist_group("nanobind")

SMALL = {"dtypes": ["float32"], "shapes": [(2,)], "jobs": 1}


def call(*command, cwd, **variables):
    environment = {**os.environ, **variables}
    ran = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A copy of the example, installed into its folder `site`."""
    copy = shutil.copytree(ROOT / "examples" / "kernels", tmp_path_factory.mktemp("nb") / "copy")
    options = "--no-deps", "--no-build-isolation", "--no-index", "--target", "site"
    call(sys.executable, "-m", "pip", "install", *options, ".", cwd=copy, CXXFLAGS="-O0 -g0")
    return copy


@pytest.fixture(scope="module")
def careless(example):
    """The faulty extension, linked with the nanobind that the example has compiled."""
    folder = example.parent
    includes = (f"-I{each}" for each in (nanobind.include_dir(), sysconfig.get_path("include")))
    sources = LIBRARIES / "careless_kernels.cpp", *example.glob("build/**/nb_combined.o")
    flags = "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden"
    call("c++", *flags, *includes, *sources, "-o", "careless_kernels.so", cwd=folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("careless_kernels")


def test_the_example_passes_its_own_tests(example):
    output = call(sys.executable, "-m", "pytest", "-W", "error", cwd=example, PYTHONPATH="site")
    assert "7 passed" in output


def test_the_calls_of_its_ordinary_tests_pass_too(example):
    command = sys.executable, "-m", "pytest", "tests/test_results.py", "--dlconform-check=kernels"
    output = call(*command, cwd=example, PYTHONPATH="site")
    assert "0 faulty. Checked 3 of 4 public functions" in output


def faults(function, **options):
    with pytest.raises(dlconform.Nonconforming) as raised:
        dlconform.check(function, **SMALL, **options)
    return raised.value.report.findings()


def test_a_sum_that_ignores_strides_is_found_from_every_producer(careless, tmp_path):
    found = faults(careless.sum_without_strides, producers=["numpy"])
    wrong = {(r.producer, r.route): f.input for r, f in found if f.kind == "wrong-result"}
    assert wrong["reference", "__dlpack__"] == "float32 (2,), strides (0,) elements"
    assert {route for _, route in wrong} == {"ndarray", "__dlpack__", "buffer", "array"}
    assert {finding.owner for _, finding in found} == {"careless_kernels:sum_without_strides"}
    finding = found[0][1]
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path))


def test_a_write_that_ignores_strides_is_found(careless):
    found = faults(careless.negate_without_strides, mutates=True, producers=[])
    assert {finding.kind for _, finding in found} == {"wrong-result", "writes-outside", "crash"}
