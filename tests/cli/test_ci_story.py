"""A project adopts the suite and lives with it, through the command line and through pytest."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import pytest

import dlconform
from support import GPU_TOY, LIBRARIES, TOY, cli, run_script

KNOWN, PLANTED = "layout.import.permuted", "layout.import.byte-offset"
CRASHING = "layout.import.negative-strides"


class Project:
    """A repository with its own copy of the toy library."""

    def __init__(self, folder, *rules, faults=()):
        self.folder = folder
        self._path = os.pathsep.join([str(folder), os.environ["PYTHONPATH"]])
        shutil.copytree(LIBRARIES / "toy", folder / "toy")
        shutil.copy(TOY, folder / "adapter.py")
        (folder / "test_own.py").write_text("def test_own(): pass\n")
        (folder / "pyproject.toml").write_text(
            '[tool.dlconform]\ntargets = ["adapter.py"]\nprotocols = ["dlpack"]\n'
            f'profile = "quick"\njobs = 1\nrules = {list(rules)}\n'
        )
        self.set_faults(*faults)

    def set_faults(self, *faults):
        sound = (LIBRARIES / "toy" / "__init__.py").read_text()
        planted = "".join(f"variants.ALL[{fault!r}]()\n" for fault in faults)
        (self.folder / "toy" / "__init__.py").write_text(sound + planted)

    def dlconform(self, *arguments):
        ran = cli(*arguments, cwd=self.folder, PYTHONPATH=self._path)
        assert "Traceback" not in ran.stderr
        return ran

    def pytest(self, *arguments):
        """What pytest printed, and how each test ended according to its JUnit file."""
        plugins = "-pdlconform.pytest_plugin", "-pxdist", "--strict-markers"
        ran = subprocess.run(
            [sys.executable, "-m", "pytest", *plugins, "--junitxml=junit.xml", *arguments],
            env={**os.environ, "PYTHONPATH": self._path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=900,
        )
        junit = self.folder / "junit.xml"
        tests = ElementTree.parse(junit).iter("testcase") if junit.exists() else ()
        ran.tests = {test.get("name"): ending(test) for test in tests}
        return ran


def ending(test):
    tags = [each.get("type") or each.tag for each in test if each.tag != "properties"]
    return tags[0].removeprefix("pytest.") if tags else "pass"


def name(rule):
    return f"{rule}[reference-to-adapter]"


def script_in(output):
    return re.search(r"This script shows finding \w+:\n\n(.*?)\n\n(REGR|To acc)", output, re.S)[1]


def test_the_whole_story(tmp_path):
    project = Project(tmp_path, KNOWN, PLANTED, faults=[KNOWN])
    known = tmp_path / "known.toml"

    # Adopt: a fault that was always there makes the job red.
    assert project.dlconform("run", "--json", "report.json").returncode == 1
    assert project.pytest("--dlconform").tests[name(KNOWN)] == "failure"

    # Write expectations: green.
    assert project.dlconform("expect", "report.json", "-o", known).returncode == 0
    explained = '[[bug]]\nreason = "strides are ignored"\n'
    known.write_text("# Ours.\n" + known.read_text().replace("[[bug]]\n", explained))
    with (tmp_path / "pyproject.toml").open("a") as file:
        file.write('expect = "known.toml"\n')
    assert project.dlconform("run").returncode == 0
    tested = project.pytest("--dlconform", "-rx")
    assert tested.returncode == 0
    assert tested.tests == {
        "test_own": "pass",
        name(KNOWN): "xfail",
        name(PLANTED): "pass",
        "expectations-match": "pass",
    }
    assert "(expected, strides are ignored)" in tested.stdout

    # Plant a regression: red, with a script that shows it.
    project.set_faults(KNOWN, PLANTED)
    ran = project.dlconform("run", "--markdown", "summary.md")
    tested = project.pytest("--dlconform")
    assert (tested.tests[name(KNOWN)], tested.tests[name(PLANTED)]) == ("xfail", "failure")
    for each in (ran, tested):
        assert each.returncode == 1
        assert f"REGRESSION {PLANTED}" in each.stdout
    script = script_in(ran.stdout)
    assert script == script_in(tested.stdout)
    assert script in (tmp_path / "summary.md").read_text()
    assert run_script(script, tmp_path).returncode == 1
    project.set_faults(KNOWN)
    assert run_script(script, tmp_path).returncode == 0

    # Mend the known fault: red, as stale.
    project.set_faults()
    ran, tested = project.dlconform("run"), project.pytest("--dlconform")
    assert (tested.tests[name(KNOWN)], tested.tests[name(PLANTED)]) == ("failure", "pass")
    for each in (ran, tested):
        assert each.returncode == 1
        assert f"FIX {KNOWN}" in each.stdout
        assert "dlconform expect report.json -o known.toml" in each.stdout

    # Update, by the commands that the failure gives: green.
    for command in re.findall(r"^  dlconform (.*)", tested.stdout, re.M)[:2]:
        updated = project.dlconform(*shlex.split(command))
    assert "0 added, 0 changed, 1 removed" in updated.stdout
    assert known.read_text().startswith("# Ours.\n")
    assert project.dlconform("run").returncode == 0
    assert set(project.pytest("--dlconform").tests.values()) == {"pass"}


def test_a_known_fault_is_not_shrunk_again_and_hides_no_other(tmp_path):
    project = Project(tmp_path, KNOWN, faults=[KNOWN])
    project.dlconform("run", "--json", "old.json")
    project.dlconform("expect", "old.json", "-o", "known.toml")
    project.set_faults("two-faults")
    ran = project.dlconform("run", "--expect=known.toml", "--json=new.json")
    assert ran.returncode == 1
    assert "expected fail, now crash" in ran.stdout and "the process dies" in ran.stdout
    [before] = dlconform.load(tmp_path / "old.json").select(KNOWN)[0].findings
    crash, again = dlconform.load(tmp_path / "new.json").select(KNOWN)[0].findings
    assert (crash.verdict, again.id) == ("crash", before.id)
    assert before.input == "float32 (2, 2), strides (1, 2) elements" != again.input


def test_pytest_survives_a_crash_and_its_options_work(tmp_path):
    project = Project(tmp_path, CRASHING, PLANTED, "layout.import.zero-dim", faults=["aborts"])
    everything = {
        "test_own": "pass",
        name(CRASHING): "failure",
        name(PLANTED): "pass",
        name("layout.import.zero-dim"): "pass",
    }
    tested = project.pytest("--dlconform=adapter.py", "-n2")
    assert (tested.returncode, tested.tests) == (1, everything)
    assert "died of SIGABRT" in tested.stdout
    assert "\x1b" not in tested.stdout

    assert project.pytest("--dlconform", "--lf").tests == {name(CRASHING): "failure"}
    stopped = project.pytest("--dlconform", "-vx", "-k", "to-adapter")
    assert stopped.tests == {name(CRASHING): "failure"}
    assert f"\ndlconform::{name(CRASHING)} FAILED" in stopped.stdout


def test_pytest_is_unchanged_until_asked(tmp_path):
    tested = Project(tmp_path, "no.such.rule").pytest()
    assert (tested.returncode, tested.tests) == (0, {"test_own": "pass"})


def test_in_pytest_a_partners_fault_is_no_failure_and_an_unmatched_entry_is(tmp_path):
    entry = """
        format = 1
        [[expect]]
        rule = "layout.pair.values"
        producer = "numpy"
        consumer = "numpy"
        protocol = "dlpack"
        route = "renamed"
        device = "cpu"
        verdict = "unsupported"
    """
    (tmp_path / "known.toml").write_text(textwrap.dedent(entry))
    options = "--dlconform=numpy", "--dlconform-with=adapter.py", "--dlconform-expect=known.toml"
    tested = Project(tmp_path, "layout.pair.values", faults=["aborts"]).pytest(
        *options, "-m", "dlconform"
    )
    assert tested.tests == {
        "layout.pair.values[numpy-to-numpy]": "pass",
        "layout.pair.values[numpy-to-adapter]": "xfail",
        "layout.pair.values[adapter-to-numpy]": "pass",
        "expectations-match": "failure",
    }
    assert "dlconform run numpy --with=adapter.py --expect=known.toml --json" in tested.stdout


@pytest.mark.parametrize(
    ("option", "faults", "status", "message"),
    [
        ("--dlconform=nunpy", "", 4, "unknown target 'nunpy'. Did you mean numpy?"),
        ("--dlconform", "aborts-at-import", 1, "adapter was not tested"),
        ("--dlconform=numpy --dlconform-protocol=dlpack-c", "", 1, "no selected rule applies"),
        (
            "--dlconform=numpy --dlconform-protocol=dlpack-c --dlconform-with=adapter.py",
            "aborts-at-import",
            1,
            "Nothing ran, and adapter could not be loaded",
        ),
    ],
)
def test_pytest_is_never_green_for_having_tested_nothing(option, faults, status, message, tmp_path):
    tested = Project(tmp_path, KNOWN, faults=faults.split()).pytest(*option.split())
    assert tested.returncode == status
    assert message in tested.stdout + tested.stderr
    assert "Traceback" not in tested.stdout + tested.stderr
    assert not faults or "no selected rule" not in tested.stdout


def test_pytest_labels_a_simulated_race(tmp_path, monkeypatch):
    rule, project = "streams.export.orders-consumer", Project(tmp_path, KNOWN)
    monkeypatch.setenv("TOY_VARIANT", "no-wait")
    options = f"--dlconform={GPU_TOY}", f"--dlconform-rule={rule}", "--dlconform-device=cuda-sim"
    tested = project.pytest(*options)
    assert tested.tests[f"{rule}[gpulib-to-reference-cuda-sim-simulated]"] == "failure"
    assert re.search(r"on cuda-sim \(simulated\)\n.*\ntrace ", tested.stdout, re.S)
