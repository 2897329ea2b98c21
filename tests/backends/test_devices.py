"""Each value of `--device` is what it says, or is refused."""

import subprocess
import sys

from dlconform.backends.registry import BACKENDS
from dlconform.devices import HOST, Device
from dlconform.simulation.build import environment
from support import GPU_TOY, ROOT, cli


def test_a_device_has_a_kind_and_an_index():
    simulated = BACKENDS["cuda-sim"].device
    assert (simulated.kind, simulated.name, simulated.dl_device) == ("cuda", "cuda-sim", (2, 0))
    assert (Device("cuda", 1).dl_device, HOST.dl_device) == ((2, 1), (1, 0))


def test_asking_for_a_gpu_that_is_not_there_points_to_the_simulation():
    ran = cli("run", GPU_TOY, "--device", "cuda", CUDA_VISIBLE_DEVICES="")
    assert ran.returncode == 2
    assert "there is no GPU" in ran.stderr and "--device cuda-sim" in ran.stderr


def test_the_simulation_cannot_pass_for_a_gpu():
    ran = cli("run", GPU_TOY, "--device", "cuda", **environment().variables)
    assert ran.returncode == 2
    assert "the driver is the simulation" in ran.stderr


def test_the_simulation_is_not_loaded_into_the_supervisor():
    code = (
        "from support import GPU_TOY, examine;"
        "examine('', 'streams.export.zero', targets=[GPU_TOY], device='cuda-sim');"
        "print('libcuda' in open('/proc/self/maps').read())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "tests") == b"False\n"
