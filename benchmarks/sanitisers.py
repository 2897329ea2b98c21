"""Runs our C code under the address and undefined-behaviour sanitisers.

    python benchmarks/sanitisers.py

It needs Linux, GCC and the test requirements. The exit status is 1 if a sanitiser reports.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import DLCONFORM, ENVIRONMENT
from toy_build import ROOT, TOY, build_toy, compile_extension

TESTS = ROOT / "tests"
# Beside the address sanitiser, the other one would print where nobody reads. A trap is logged.
SANITISING = ["gcc", "-g", "-fsanitize=address,undefined", "-fsanitize-undefined-trap-on-error"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]

#: Misuses of the reference and of the simulation, by the fault and what the log must say.
CONTROLS = {
    ("write past a block", "heap-buffer-overflow"): """
import ctypes as ct
from dlconform.reference import _native, releases
malloc = ct.CFUNCTYPE(ct.c_void_p, ct.c_size_t)(("malloc", ct.CDLL(None)))
account = releases.Account()
_native.lend(malloc(48), False, ct.addressof(account))
""",
    ("misaligned store", "AddressSanitizer: ILL"): """
import ctypes as ct
from dlconform.simulation import build
folder = build.environment().variables["LD_LIBRARY_PATH"].split(":")[0]
ct.CDLL(f"{folder}/{build.LIBRARY}").cuDriverGetVersion(ct.byref(ct.c_int64(), 1))
""",
}

WORK = {
    "every host rule, on the toy library": [*DLCONFORM, "run", TOY],
    "the reference peer's tests": [*PYTEST, TESTS / "reference" / "test_reference.py"],
    "the simulation's tests": [*PYTEST, TESTS / "simulation" / "test_simulation.py"],
    "the stream rules' tests": [*PYTEST, TESTS / "rules" / "test_streams.py"],
}


def prepare(folder):
    """Build a sanitised copy of the package, and give the environment in which it is used."""
    package = folder / "dlconform"
    shutil.copytree(
        ROOT / "conformance" / "dlconform", package, ignore=shutil.ignore_patterns("*.so")
    )
    native = package / "reference" / "_native"
    compile_extension(f"{native}.c", f"{native}.so", SANITISING)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    options = [
        f"log_path={folder / 'sanitiser'}",
        "handle_sigill=1",
        "detect_leaks=0",  # The interpreter itself frees little at exit.
        "handle_segv=0",  # Guard pages are touched on purpose.
        "quarantine_size_mb=0:thread_local_quarantine_size_kb=0",  # It would look like a leak.
        "allocator_may_return_null=1",
        "verify_asan_link_order=0",  # The simulation is preloaded first.
    ]
    return ENVIRONMENT | {
        "PYTHONPATH": build_toy(folder),
        "LD_PRELOAD": runtime,
        "CC": " ".join(SANITISING),
        "DLCONFORM_CACHE": str(folder / "cache"),
        "ASAN_OPTIONS": ":".join(options),
    }


def run(command, folder, environment):
    """Run a command, and return it with what the sanitisers said in any of its processes."""
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    said = ""
    for log in folder.glob("sanitiser.*"):
        said += log.read_text(errors="replace")
        log.unlink()
    return ran, said


def main():
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        environment = prepare(folder)
        for (fault, sign), code in CONTROLS.items():
            ran, said = run([sys.executable, "-c", code], folder, environment)
            if sign not in said:
                sys.exit(f"the sanitisers missed a planted {fault}:\n{ran.stderr}")
            print(f"a planted {fault}: reported", flush=True)
        for name, command in WORK.items():
            ran, said = run(command, folder, environment)
            bad = bool(said or ran.returncode)
            outcome = f"FAILED\n{said or ran.stdout}" if bad else ran.stdout.splitlines()[-1]
            print(f"{name}: {outcome}", flush=True)
            failed |= bad
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
