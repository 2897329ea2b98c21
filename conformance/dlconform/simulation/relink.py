"""Rebuilds the one module of CuPy that has the CUDA runtime linked into it.

A statically linked runtime cannot be stood in for, and it talks to the driver through
undocumented tables. So `cupy_backends.cuda.api.runtime` is compiled again from its unchanged
source, with the runtime's functions left for the loader to find. It goes into a private copy of
`cupy_backends`. The installed wheel is not touched, and its DLPack and interface code is what runs.
"""

import re
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from dlconform.simulation import cache, sdist
from dlconform.simulation.interpreter import Interpreter
from dlconform.simulation.tools import SimulationError, compiler, run

NOTE = "relinked: its runtime module was rebuilt from unchanged source to use the simulation"
PACKAGE = "cupy_backends"
MODULE = Path("cuda", "api", "runtime")
# Every static runtime has this name in it, to ask the driver for those tables.
SIGN_OF_STATIC_RUNTIME = b"cuGetExportTable"
# As in CuPy's own build, or the module would not fit the others.
CYTHON_FLAGS = (
    "--cplus",
    "-3",
    "-Xembedsignature=True,c_api_binop_methods=True,binding=False",
    "-ECUPY_USE_CUDA_PYTHON=False,CUPY_CUDA_VERSION=13000,CUPY_HIP_VERSION=0",
)
COMPILER_FLAGS = ("-shared", "-fPIC", "-O0", "-w", '-DCYTHON_EXTERN_C=extern "C"')
# The one header that the module needs and the runtime's wheel lacks.
PROFILER_HEADER = """
#include <cuda_runtime.h>
extern "C" cudaError_t cudaProfilerStart(void), cudaProfilerStop(void);
"""


def relinked_cupy(interpreter: Interpreter) -> Path | None:
    """Return the folder to put first on a worker's path, or None if no CuPy needs one."""
    module = f"{MODULE}{interpreter.extension_suffix}"
    installed = interpreter.find(f"{PACKAGE}/{module}")
    if not installed or SIGN_OF_STATIC_RUNTIME not in (binary := installed.read_bytes()):
        return None
    package = installed.parents[len(MODULE.parts) - 1]

    def build(folder: Path) -> None:
        shutil.copytree(package, folder / PACKAGE)
        _compile(interpreter, _version(package.parent), folder / PACKAGE / module)

    return cache.cached("cupy", [binary, repr((CYTHON_FLAGS, COMPILER_FLAGS)).encode()], build)


def _compile(interpreter: Interpreter, version: str, target: Path) -> None:
    # Everything that can be missing is looked for before the download.
    cxx = compiler("C++", "CXX", "c++")
    cython = _cython(interpreter)
    includes = [f"-I{_python_headers(interpreter)}", f"-I{_cuda_headers(interpreter)}"]
    with tempfile.TemporaryDirectory() as scratch:
        tree = sdist.unpack(version, PACKAGE, Path(scratch), interpreter)
        source = Path(PACKAGE, MODULE)
        translate = [*cython, *CYTHON_FLAGS, "-I.", f"{source}.pyx"]
        run("translate CuPy's runtime module", translate, folder=tree)
        (tree / "cuda_profiler_api.h").write_text(PROFILER_HEADER)
        arguments = [*COMPILER_FLAGS, *includes, f"-I{tree}", f"{tree / source}.cpp"]
        run("compile CuPy's runtime module", [*cxx, *arguments, "-o", target])


def _version(site: Path) -> str:
    for record in sorted(site.glob("cupy_cuda13x-*.dist-info")):
        if match := re.fullmatch(r"cupy_cuda13x-(.+)\.dist-info", record.name):
            return match[1]
    raise SimulationError(
        f"the CuPy in {site} has the CUDA runtime linked in, and only the wheel cupy-cuda13x "
        "can be relinked: install that instead"
    )


def _cython(interpreter: Interpreter) -> list[str]:
    if interpreter.find("Cython/__init__.py"):
        return [interpreter.executable, "-m", "cython"]
    if find_spec("Cython"):
        return [sys.executable, "-m", "cython"]
    raise SimulationError("relinking CuPy needs Cython: pip install 'Cython==3.2.*'")


def _python_headers(interpreter: Interpreter) -> Path:
    if not (interpreter.include / "Python.h").is_file():
        raise SimulationError(f"relinking CuPy needs Python.h, which {interpreter.include} lacks")
    return interpreter.include


def _cuda_headers(interpreter: Interpreter) -> Path:
    header = interpreter.find("nvidia/cu13/include/cuda_runtime.h")
    if not header or not header.with_name("crt").is_dir():
        raise SimulationError(
            "relinking CuPy needs the CUDA headers: pip install 'cuda-toolkit[crt,cudart]==13.*'"
        )
    return header.parent
