"""Building the simulated CUDA library, relinking CuPy, and real frameworks on the result."""

import io
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from dlconform.simulation import build, cache, relink, sdist
from dlconform.simulation.build import SimulationError, environment
from dlconform.simulation.interpreter import Interpreter
from simulated_cuda import shared_cache, simulation

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
PRELUDE = """
import ctypes
library = ctypes.CDLL("libcuda.so.1")
library.dlconform_sim_missing.restype = ctypes.c_char_p
missing = library.dlconform_sim_missing
"""


def run_under(variables, script):
    command = [sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def put(path, contents=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(contents)


def compile_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", *flags, "-o", path]
    subprocess.run(command, input=source, text=True, check=True)


def archive(path, files):
    with tarfile.open(path, "w:gz") as members:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            members.addfile(member, io.BytesIO(text.encode()))
    return path


@pytest.fixture
def warm_cache(tmp_path_factory, monkeypatch):
    simulation(tmp_path_factory)
    monkeypatch.setenv("DLCONFORM_CACHE", shared_cache(tmp_path_factory))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DLCONFORM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


# The library


def test_the_source_has_no_warnings():
    flags = ["-fsyntax-only", "-std=gnu11", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, *build.SOURCES.glob("*.c")], check=True)


def test_the_simulation_wins_over_a_real_driver(warm_cache, tmp_path, monkeypatch):
    driver = "int cuInit(void) { return 100; }"
    compile_library(tmp_path / "libcuda.so.1", driver, "-Wl,-soname,libcuda.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("CC", "no compiler is needed the second time")
    variables = environment().variables
    assert variables["LD_LIBRARY_PATH"].endswith(f":{tmp_path}")
    assert run_under(variables, "print(library.cuInit(0))") == ["0"]


def test_every_function_of_an_installed_runtime_is_stood_in_for(empty_cache, tmp_path, monkeypatch):
    runtime = tmp_path / "nvidia/cu13/lib/libcudart.so.13"
    compile_library(runtime, "int cudaNovel(void) { return 0; } int cudaFree(void) { return 9; }")
    user = (
        "int cudaNovel(void), cudaFree(long); int use(void) { return cudaFree(0) + cudaNovel(); }"
    )
    compile_library(tmp_path / "user.so", user, "-xnone", runtime)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(relink, "relinked_cupy", lambda _: None)
    script = f"print(ctypes.CDLL('{tmp_path}/user.so').use(), missing().decode())"
    assert run_under(environment().variables, script) == ["801", "cudaNovel"]

    runtime.rename(runtime.with_name("libcudart.so.11.0"))
    with pytest.raises(SimulationError, match=r"of CUDA 13.*libcudart\.so\.11"):
        environment()


def test_two_builds_at_once_give_one_whole_folder(empty_cache):
    both_building = threading.Barrier(2, timeout=60)

    def fill(folder):
        both_building.wait()
        put(folder / "part")

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: cache.cached("it", [b"source"], fill), range(2))
    assert first == second
    assert sorted(empty_cache.rglob("*")) == [first, first / "part"]
    assert cache.cached("it", [b"changed"], lambda _: None) != first


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CC", "no-such-cc", "needs a C compiler, and no-such-cc was not found"),
        ("CC", "'cc", "CC is not a command"),
        ("CC", "sh -c 'echo it broke >&2; exit 4'", "could not compile.*status 4\nit broke"),
        ("DLCONFORM_CACHE", "/dev/null/cache", "could not build in /dev/null/cache"),
        ("DLCONFORM_CACHE", "a:b", "the loader cannot search"),
    ],
)
def test_a_failed_build_names_its_cause(empty_cache, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(SimulationError, match=message):
        environment()
    assert not list(empty_cache.glob("*"))


def test_a_library_that_does_not_load_is_noticed(empty_cache, monkeypatch):
    monkeypatch.setenv("CC", "true")
    with pytest.raises(SimulationError, match=f"could not load.*delete {empty_cache}"):
        environment()


@pytest.mark.parametrize(
    ("python", "message"),
    [("no-such-python", "No such file"), (shutil.which("true"), "not a Python interpreter")],
)
def test_a_bad_interpreter_is_named(empty_cache, python, message):
    with pytest.raises(SimulationError, match=message):
        environment(python)


# Relinking CuPy


@pytest.fixture
def site(empty_cache, tmp_path, monkeypatch):
    """An environment that has everything for a relink, in name only."""
    folder = tmp_path / "site"
    put(folder / f"cupy_backends/cuda/api/runtime{SUFFIX}", "... cuGetExportTable ...")
    for name in ("cupy_cuda13x-1.0.dist-info/RECORD", "Cython/__init__.py", "include/Python.h"):
        put(folder / name)
    for name in ("cuda_runtime.h", "crt/host_config.h"):
        put(folder / "nvidia/cu13/include" / name)
    monkeypatch.setenv("CXX", "true")
    monkeypatch.setattr(relink, "find_spec", lambda _: None)
    return folder


def interpreter_of(site):
    return Interpreter(sys.executable, site, (site,), site / "include", SUFFIX)


def test_a_cupy_with_a_shared_runtime_is_left_alone(site):
    put(site / f"cupy_backends/cuda/api/runtime{SUFFIX}", "... libcudart.so.12 ...")
    assert relink.relinked_cupy(interpreter_of(site)) is None


@pytest.mark.parametrize(
    ("absent", "message"),
    [
        ("cupy_cuda13x-1.0.dist-info", "only the wheel cupy-cuda13x"),
        ("Cython", "needs Cython"),
        ("include", "needs Python.h"),
        ("nvidia/cu13/include/crt", "needs the CUDA headers"),
    ],
)
def test_a_relink_says_what_it_lacks(site, absent, message):
    shutil.rmtree(site / absent)
    with pytest.raises(SimulationError, match=message):
        relink.relinked_cupy(interpreter_of(site))


def test_a_bad_local_source_is_named(site, tmp_path, monkeypatch):
    other = archive(tmp_path / "other.tar.gz", {"cupy-2.0/cupy_backends/a.pyx": "a" * 9999})
    (tmp_path / "cut.tar.gz").write_bytes(other.read_bytes()[:-40])
    for name, message in {
        "absent.tar.gz": "could not read.*absent",
        "cut.tar.gz": "could not read.*cut",
        "other.tar.gz": r"not the source distribution of CuPy 1\.0",
    }.items():
        monkeypatch.setenv(sdist.LOCAL_COPY, str(tmp_path / name))
        with pytest.raises(SimulationError, match=message):
            relink.relinked_cupy(interpreter_of(site))


@pytest.mark.skipif(not find_spec("pip"), reason="needs pip")
def test_pip_fetches_the_source_without_running_its_build(site, tmp_path, monkeypatch):
    files = {
        "PKG-INFO": "Metadata-Version: 2.1\nName: cupy\nVersion: 1.0\n",
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "setuptools.build_meta"',
        "setup.py": "raise SystemExit('the build ran')",
        "cupy_backends/a.pyx": "wanted",
    }
    archive(tmp_path / "cupy-1.0.tar.gz", {f"cupy-1.0/{name}": files[name] for name in files})
    monkeypatch.delenv(sdist.LOCAL_COPY, raising=False)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    tree = sdist.unpack("1.0", "cupy_backends", tmp_path / "first", interpreter_of(site))
    assert Path(tree, "cupy_backends/a.pyx").read_text() == "wanted"
    with pytest.raises(SimulationError, match=f"could not download.*{sdist.LOCAL_COPY}"):
        sdist.unpack("2.0", "cupy_backends", tmp_path / "second", interpreter_of(site))


# Real frameworks

RACE = """
import numpy
old, new = make(numpy.zeros(1, "i4")), make(numpy.ones(1, "i4"))
synchronise()
write_on_new_stream(old, new)
print(read(old))
synchronise()
print(read(old), missing())
try:
    launch(old)
except Exception:
    print(missing().decode())
library.dlconform_sim_reset()
print(read(old), missing())
"""

CUPY = """
import cupy
make, launch, synchronise = cupy.asarray, cupy.sum, cupy.cuda.runtime.deviceSynchronize
def read(array): return array.get()[0]
def write_on_new_stream(target, source):
    with cupy.cuda.Stream(non_blocking=True):
        cupy.copyto(target, source)
"""

TORCH = """
import torch
launch, read, synchronise = torch.Tensor.zero_, torch.Tensor.item, torch.cuda.synchronize
def make(values): return torch.from_numpy(values).cuda()
def write_on_new_stream(target, source):
    with torch.cuda.stream(torch.cuda.Stream()):
        target.copy_(source)
"""

NUMBA = """
from numba import cuda
make, synchronise = cuda.to_device, cuda.synchronize
def launch(array): array[:] = 0
def read(array): return array.copy_to_host(stream=cuda.stream())[0]
def write_on_new_stream(target, source): target.copy_to_device(source, stream=cuda.stream())
"""


def needs(pattern):
    installed = any(any(Path(folder).glob(pattern)) for folder in sys.path)
    return pytest.mark.skipif(not installed, reason=f"{pattern} is not installed")


@pytest.mark.parametrize(
    ("operations", "lack"),
    [
        pytest.param(CUPY, "cuModuleLoadData", id="cupy", marks=needs("cupy")),
        pytest.param(NUMBA, "cuLibraryLoadData", id="numba", marks=needs("numba_cuda")),
        pytest.param(
            TORCH, "cudaLaunchKernel", id="torch", marks=needs("torch/lib/libc10_cuda.so")
        ),
    ],
)
def test_a_framework_races_is_refused_a_kernel_and_goes_on(tmp_path_factory, operations, lack):
    printed = run_under(simulation(tmp_path_factory).variables, operations + RACE)
    assert printed == ["0", "1", "None", lack, "1", "None"]


@needs("cupy_cuda13x-*")
def test_cupy_is_labelled_as_relinked_even_from_inside_a_simulation(warm_cache, monkeypatch):
    first = environment()
    monkeypatch.setenv("PYTHONPATH", first.variables["PYTHONPATH"])
    assert first.notes["cupy"].startswith("relinked")
    assert environment().notes == first.notes


@needs("cupy")
def test_device_properties_lie_where_the_real_headers_say(tmp_path_factory):
    names = "major", "multiProcessorCount", "maxThreadsPerMultiProcessor", "managedMemory"
    script = f"""
import cupy
found = cupy.cuda.runtime.getDeviceProperties(0)
print(*(found[name] for name in {names}), found["concurrentManagedAccess"])
"""
    printed = run_under(simulation(tmp_path_factory).variables, script)
    assert printed == ["8", "1", "2048", "1", "1"]
