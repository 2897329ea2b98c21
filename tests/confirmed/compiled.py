"""Builds an extension module for a test."""

import subprocess
import sysconfig
from importlib import util


def compiled(folder, name, *command):
    """Run a compiler's command, which lacks only Python's own flags, and import the result."""
    path = folder / f"{name}.so"
    flags = "-shared", "-fPIC", "-w", f"-I{sysconfig.get_path('include')}", "-o", path
    subprocess.run([*command, *flags], check=True)
    spec = util.spec_from_file_location(name, path)
    spec.loader.exec_module(module := util.module_from_spec(spec))
    return module
