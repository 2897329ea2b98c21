"""Another package can add a device, and is named if it gets one wrong."""

import pytest

from plugin_packages import BACKEND, install, refusal, report_of
from support import cli


def test_a_device_prepares_the_workers_and_is_named_in_every_result(
    installed_plugin, library, tmp_path
):
    target = library("import os\n__version__ = os.environ['OMP_NUM_THREADS']")
    options = "--rule=layout.*.values", "--device=cpu-one-thread", "--html=site"
    report = report_of(target, *options, folder=tmp_path, status=0)
    assert report.runs[0].targets[target].version == "1"
    assert {result.device for result in report.results} == {"cpu-one-thread"}
    assert "cpu-one-thread" in (tmp_path / "site" / "index.html").read_text()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (BACKEND + "pass", "`prepare` must return a"),
        (BACKEND + "def prepare(*_): return DeviceSetup({'A': 1})", "must be strings"),
        (BACKEND + "kind = 'rocm'", "must be cpu or cuda"),
        (BACKEND + "simulated = True", "only the results of cuda-sim"),
    ],
)
def test_a_wrong_device_is_refused_with_the_name_of_its_plugin(source, words, tmp_path):
    assert words in refusal("devices", source, tmp_path)


def test_a_name_that_cannot_be_typed_as_it_is_stored_is_refused(tmp_path):
    install(tmp_path, devices=BACKEND + "name = 'My_GPU'")
    points = tmp_path / "my_plugins-1.dist-info" / "entry_points.txt"
    points.write_text(points.read_text().replace("mine =", "My_GPU ="))
    ran = cli("run", "numpy", PYTHONPATH=str(tmp_path))
    assert ran.returncode == 2
    assert "'My_GPU' of the package my-plugins" in ran.stderr
    assert "only lower-case letters, digits and hyphens" in ran.stderr
