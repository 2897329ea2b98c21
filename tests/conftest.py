import os
import shutil
import subprocess
import sys
import sysconfig
from functools import partial

import pytest

from support import LIBRARIES, ROOT, derived_library


@pytest.fixture(scope="session", autouse=True)
def toy_library(tmp_path_factory):
    """Compile the toy library's C part, and let every subprocess import the library."""
    folder = tmp_path_factory.mktemp("toy")
    flags = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    include, source = sysconfig.get_path("include"), LIBRARIES / "toy" / "native.c"
    command = ["cc", "-shared", "-fPIC", *flags, f"-I{include}", source, "-o", "toy_native.so"]
    subprocess.run(command, cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(LIBRARIES)]))
        patch.delenv("TOX_ENV_DIR", raising=False)  # Or every inner pytest would share one cache.
        patch.syspath_prepend(folder)
        patch.syspath_prepend(LIBRARIES)
        yield


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Writes a library that is derived from NumPy where workers find it, and gives its target."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path)
    return partial(derived_library, tmp_path)


@pytest.fixture(scope="session")
def example_plugin(tmp_path_factory):
    """The folder in which a copy of examples/house-rules is installed."""
    copy = shutil.copytree(ROOT / "examples" / "house-rules", tmp_path_factory.mktemp("p") / "copy")
    options = "--no-deps", "--no-build-isolation", "--no-index", "--target", "site"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "."], cwd=copy, check=True)
    return copy / "site"


@pytest.fixture
def installed_plugin(example_plugin, monkeypatch):
    """Let every subprocess find the example's plugins."""
    monkeypatch.setenv("PYTHONPATH", str(example_plugin), prepend=os.pathsep)
