"""Builds the simulated library on first use, and says how a worker loads it."""

import os
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from dlconform.simulation import cache, relink
from dlconform.simulation.interpreter import Interpreter
from dlconform.simulation.tools import SimulationError, compiler, run

__all__ = ["Simulation", "SimulationError", "environment"]

SOURCES = Path(__file__).with_name("library")
LIBRARY = "libdlconform-cuda.so"
# With the driver's soname, the loader answers every request for the driver with this library.
FLAGS = ("-shared", "-fPIC", "-O1", "-std=gnu11", "-fvisibility=hidden", "-pthread")
LINK_FLAGS = ("-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic", "-ldl")
# Weak, so that a function which the simulation has wins over its stub.
STUB = 'EXPORT __attribute__((weak)) Status {0}(void) {{ return refuse("{0}", {1}); }}\n'
#: An empty library stands for each of these, since some frameworks open them by name and look
#: functions up. They find those of our library, on which it depends.
STAND_INS = ("libcudart.so.13", "libcudnn.so.9")
ALIASES = ("libcuda.so", "libcuda.so.1", "libnvidia-ml.so.1")
CHECK_LOADED = "import ctypes; ctypes.CDLL(None).dlconform_sim_reset"


@dataclass(frozen=True)
class Simulation:
    """A built simulation, and how a worker comes to load it."""

    variables: dict[str, str]
    """What to add to a worker's environment. Search paths include their present values."""
    notes: dict[str, str]
    """By top-level module, how a relinked framework differs from the one that is installed."""


def environment(python: str = sys.executable) -> Simulation:
    """Set the simulation up for workers that run in `python`, or raise `SimulationError`."""
    if sys.platform != "linux":
        raise SimulationError("the simulated CUDA library needs Linux")
    if re.search(r"[:;$]", str(cache.root())):
        raise SimulationError(
            f"the loader cannot search {cache.root()}, which has one of : ; $ in its name. "
            "DLCONFORM_CACHE names another folder"
        )
    interpreter = Interpreter.ask(python)
    library = _library(interpreter)
    variables = {
        # By name and not by path, because LD_PRELOAD cannot hold a path with a space.
        **_ahead("LD_PRELOAD", ":".join((LIBRARY, *STAND_INS))),
        **_ahead("LD_LIBRARY_PATH", str(library)),
        "CUDA_VISIBLE_DEVICES": "0,1",
        # JAX would ask cuBLAS, cuDNN and others for their versions. Only kernels need them.
        "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # CuPy's CUB module has a runtime linked in, and turns its failure into a wrong result.
        "CUPY_ACCELERATORS": "",
        # CuPy compiles a kernel before it learns that none can be loaded.
        "CUPY_CACHE_DIR": str(cache.root() / "cupy-kernels"),
    }
    # The loader passes over a preload that fails, and a real driver might then answer instead.
    purpose = f"load the simulated CUDA library (delete {library} to have it built again)"
    run(purpose, [python, "-c", CHECK_LOADED], variables=variables)
    notes = {}
    if cupy := relink.relinked_cupy(interpreter):
        variables |= _ahead("PYTHONPATH", str(cupy))
        notes["cupy"] = relink.NOTE
    return Simulation(variables, notes)


def _ahead(variable: str, entry: str) -> dict[str, str]:
    present = os.environ.get(variable)
    return {variable: f"{entry}:{present}" if present else entry}


def _library(interpreter: Interpreter) -> Path:
    stubs = '#include "model.h"\n'
    stubs += "".join(STUB.format(name, "RUNTIME_API") for name in _runtime_functions(interpreter))
    stubs += "".join(STUB.format(name, "DRIVER_API") for name in _driver_functions(interpreter))
    recipe = repr(
        (FLAGS, LINK_FLAGS, STAND_INS, ALIASES, stubs, platform.machine(), platform.libc_ver())
    )
    sources = sorted(SOURCES.glob("*.[ch]"))

    def build(folder: Path) -> None:
        (folder / "stubs.c").write_text(stubs)
        units = [f"-I{SOURCES}", *map(str, sorted(SOURCES.glob("*.c"))), f"{folder}/stubs.c"]
        arguments = [*FLAGS, *units, *LINK_FLAGS, "-o", f"{folder}/{LIBRARY}"]
        cc, purpose = compiler("C", "CC", "cc"), "compile the simulated CUDA library"
        run(purpose, [*cc, *arguments])
        for alias in ALIASES:
            (folder / alias).symlink_to(LIBRARY)
        for name in STAND_INS:
            # With its own name as a symbol version, as the libraries that link to it expect.
            naming = f"-Wl,-soname,{name},--default-symver,--no-as-needed"
            run(purpose, [*cc, "-shared", naming, f"{folder}/{LIBRARY}", "-o", f"{folder}/{name}"])

    return cache.cached("cuda-sim", [recipe.encode(), *map(Path.read_bytes, sources)], build)


def _runtime_functions(interpreter: Interpreter) -> list[str]:
    """List everything that could otherwise reach a real runtime, where it would fail unrecorded."""
    names: set[str] = set()
    for runtime in [
        *interpreter.cuda_runtimes(),
        *interpreter.find_all("nvidia/*/lib/libcudnn.so.9"),
    ]:
        # From 12 on, a function whose structs differ from 13's has another name, and is refused.
        if re.match(r"libcudart\.so\.(\d|1[01])\b", runtime.name):
            raise SimulationError(f"the simulation is of CUDA 13, and cannot replace {runtime}")
        symbols = run(f"list the functions of {runtime}", ["nm", "-D", "--defined-only", runtime])
        names.update(re.findall(r" T ((?:cuda|cudnn)[A-Z]\w+)", symbols))
    return sorted(names)


def _driver_functions(interpreter: Interpreter) -> list[str]:
    """List what a framework could look up by name, and would else find missing unrecorded."""
    headers = (path.read_text() for path in interpreter.find_all("nvidia/*/include/cuda.h"))
    declared = r"(?<=CUDAAPI )cu[A-Z]\w+|\bcu[A-Z]\w+_v\d\b"
    return sorted(set(re.findall(declared, "".join(headers))))
