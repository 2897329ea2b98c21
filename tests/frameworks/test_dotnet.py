"""The .NET owner's own lifetimes. `scripts/tox -e dotnet` runs these, given an SDK."""

import gc
import os
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

from support import cli

pytest.importorskip("pythonnet", reason="needs requirements/dotnet.txt and the .NET SDK")

from dlconform_frameworks.dotnet import owner, runtime

LIFETIMES = ["dispose", "scope", "finalizer"]


@pytest.fixture(params=[owner.from_dlpack, owner.from_pointer])
def borrowed(request):
    """Makes a .NET tensor over NumPy's memory, and a list of the threads that released that."""

    def borrowed(lifetime):
        values, threads = np.arange(4.0), []
        weakref.finalize(values, lambda: threads.append(threading.get_ident()))
        return request.param(values, lifetime), threads

    return borrowed


@pytest.mark.parametrize("lifetime", LIFETIMES)
def test_disposing_twice_releases_once_and_at_once(borrowed, lifetime):
    tensor, threads = borrowed(lifetime)
    tensor.dispose()
    tensor.dispose()
    assert threads == [threading.get_ident()]
    with pytest.raises(Exception, match="disposed"):
        tensor.to_numpy()


@pytest.mark.parametrize("lifetime", LIFETIMES)
def test_a_view_and_an_export_outlive_their_parent(borrowed, lifetime):
    tensor, threads = borrowed(lifetime)
    view = tensor[(slice(None, None, -2),)]
    tensor.dispose()
    exported = np.from_dlpack(view)
    view.dispose()
    assert (exported.tolist(), threads) == ([3, 1], [])
    del exported
    assert len(threads) == 1


def test_an_abandoned_tensor_is_released_on_the_finaliser_thread(borrowed):
    tensor, threads = borrowed("finalizer")
    del tensor
    gc.collect()
    assert len(threads) == 1
    assert threads != [threading.get_ident()]


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("del x; pythonnet.unload()", -14)])
def test_an_undisposed_owner_hangs_the_exit_only_if_pythonnet_is_unloaded(ending, status):
    program = (
        "import signal, numpy, pythonnet; from dlconform_frameworks.dotnet import owner; "
        f"x = owner.from_dlpack(numpy.ones(1), 'finalizer'); signal.alarm(10); {ending}"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == status


def test_a_missing_sdk_is_named(tmp_path):
    ran = cli("doctor", "dotnet", DOTNET_ROOT=str(tmp_path))
    assert ran.returncode == 3
    assert "there is no .NET SDK" in " ".join(ran.stdout.split())


def test_the_sdk_of_a_conda_environment_needs_no_variable(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "dotnet").symlink_to(runtime.sdk_root())
    code = (
        "import sys; from dlconform_frameworks.dotnet import runtime; "
        "sys.prefix = sys.argv[1]; print(runtime.system().Math.Abs(-3))"
    )
    bare = os.environ | {"PATH": str(tmp_path)}
    bare.pop("DOTNET_ROOT", None)
    ran = subprocess.run([sys.executable, "-c", code, tmp_path], env=bare, capture_output=True)
    assert ran.stdout == b"3\n", ran.stderr
