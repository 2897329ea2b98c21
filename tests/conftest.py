import os
import subprocess
import sys
import sysconfig

import pytest

from support import LIBRARIES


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
