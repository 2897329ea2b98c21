"""Compiles the C part of the tests' toy library, and other extensions like it."""

import subprocess
import sysconfig
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
LIBRARIES = ROOT / "tests" / "libraries"
TOY = LIBRARIES / "toylib.py"


def compile_extension(source, target, compiler=("cc",)):
    flags = "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"
    subprocess.run([*compiler, *flags, source, "-o", target], check=True)


def build_toy(folder):
    """Give the PYTHONPATH on which it is found."""
    compile_extension(LIBRARIES / "toy" / "native.c", folder / "toy_native.so")
    return f"{folder}:{LIBRARIES}"
