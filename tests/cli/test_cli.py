"""The command line, as a user meets it."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from dlconform.rules.catalogue import RULES
from support import COMMAND, TOY, cli, heed_ctrl_c

QUICK = ("--profile", "quick", "--protocol", "dlpack")
PERMUTED = "layout.import.permuted"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run nunpy", "unknown target 'nunpy'. Did you mean numpy?"),
        ("run numpy --with pytorch", "Did you mean torch"),
        ("run arrayapi:numpy", "Did you mean array-api:numpy"),
        ("run array-api", "Write array-api:MODULE"),
        ("run array-api:no_such_module", "has no module no_such_module"),
        ("run missing/adapter.py", "there is no adapter file missing/adapter.py"),
        ("run numpy --rule layuot.*", "Did you mean layout.*"),
        ("run numpy --rule byte-offset", "Did you mean layout.import.byte-offset?"),
        ("run numpy --profile quik", "Did you mean quick?"),
        ("run numpy --protocol dlpak", "Did you mean dlpack"),
        ("run numpy --fail-on hazzard", "Did you mean hazard?"),
        ("run numpy --device cdua", "Did you mean cuda"),
        ("run numpy --shard 3/2", "Write I/N, with I from 1 to N"),
        ("run numpy --expect missing.toml", "dlconform expect report.json -o missing.toml"),
        ("run numpy --json a --junit ./a", "also uses it for something else"),
        ("run numpy --jobs 0", "--jobs"),
        ("run numpy --timeout 0", "--timeout"),
        ("run numpy --timeout nan", "--timeout"),
        ("run numpy --json no/such/report.json", "there is no directory no/such"),
        ("run numpy --json .", "it is a directory"),
        ("list rule", "Did you mean rules?"),
        ("explain layout.import.permutted", "Did you mean layout.import.permuted"),
        ("doctor nunpy", "Did you mean numpy?"),
        ("replay nothing.json 0", "cannot read nothing.json"),
    ],
)
def test_bad_usage_exits_2_before_anything_runs(arguments, message, tmp_path):
    ran = cli(*arguments.split(), cwd=tmp_path)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert message in ran.stderr
    assert "Traceback" not in ran.stderr
    assert "importing" not in ran.stderr


@pytest.mark.parametrize(
    ("rule", "fail_on", "status"),
    [
        (PERMUTED, "fail", 1),
        (PERMUTED, "never", 0),
        ("aliasing.import.after-reading", "fail", 0),
        ("aliasing.import.after-reading", "hazard", 1),
        ("protocol.export.versioned", "hazard", 0),
        ("protocol.export.versioned", "WARN", 1),
    ],
)
def test_findings_give_status_1_from_the_chosen_level(rule, fail_on, status):
    ran = cli("run", TOY, *QUICK, "--rule", rule, "--fail-on", fail_on, variant=rule)
    assert ran.returncode == status
    assert rule in ran.stdout


def test_a_partners_fault_never_fails_the_run():
    arguments = ("run", "numpy", "--with", TOY, *QUICK, "--rule", "layout.pair")
    ran = cli(*arguments, variant="aborts")
    assert ran.returncode == 0
    assert "CRASH toylib  layout.import.negative-strides" in ran.stdout


def test_a_named_target_that_breaks_gives_status_3_and_the_others_run():
    ran = cli("run", TOY, "NumPy", *QUICK, "--rule", PERMUTED, variant="raises-at-import")
    assert ran.returncode == 3
    assert "libtoy.so: \\x1b[31mcannot open" in ran.stdout
    assert "1 pass" in ran.stdout


@pytest.mark.parametrize("arguments", [[TOY], ["--with", TOY, "numpy", "--protocol", "dlpack-c"]])
def test_nothing_running_is_not_laid_to_the_rules_when_a_target_is_broken(arguments):
    ran = cli("run", *arguments, variant="raises-at-import")
    assert ran.returncode == 3
    assert ran.stderr.count("was not tested") + ran.stderr.count("could not be loaded") == 1
    assert "no selected rule" not in ran.stderr


def test_a_run_in_which_nothing_ran_gives_status_3():
    ran = cli("run", "numpy", "--protocol", "dlpack-c")
    assert ran.returncode == 3
    assert "Nothing ran" in ran.stderr


def test_the_output_tells_the_story_and_leaves_nothing_behind(tmp_path):
    ran = cli(
        "run", TOY, "--rule", PERMUTED, "--rule", "layout.pair", cwd=tmp_path, variant=PERMUTED
    )
    story = """
FAIL toylib  layout.import.permuted
  title     `toy.from_dlpack` of a transposed array: the values are wrong: the strides are ignored
  problem   the values are wrong: the strides are ignored
  where     reference > toylib by dlpack (from_dlpack)
  input     float32 (2, 2), strides (1, 2) elements
  expected  values: [[1.0, 3.0], [2.0, 4.0]]
  actual    values: [[1.0, 2.0], [3.0, 4.0]]
  source    dlpack.h, DLTensor.strides (since 0.3)
  also      dlpack-c (table), toylib > toylib
"""
    assert story in ran.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_what_a_framework_prints_reaches_the_terminal_only_as_text(encoding):
    rule = "layout.import.negative-strides"
    ran = cli("run", TOY, *QUICK, "--rule", rule, variant="aborts", PYTHONIOENCODING=encoding)
    assert ran.returncode == 1
    assert "\\x1b]0;title\\x07[bold]last words[/bold]" in ran.stdout
    assert "\x1b" not in ran.stdout + ran.stderr


def test_a_terminal_shows_live_progress():
    ours, theirs = pty.openpty()
    command = [*COMMAND, "run", "numpy", *QUICK, "--rule", "layout.import.[bz]*"]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert b"importing numpy" in shown
    assert b"3/3" in shown


def marked_processes(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [path.parent.name] * (mark.encode() in path.read_bytes())
    return found


def wait_until(condition):
    deadline = time.monotonic() + 120  # Only so that a broken test ends.
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")
@pytest.mark.parametrize(
    ("number", "variant"),
    [
        (signal.SIGINT, "hangs-with-a-child"),
        (signal.SIGTERM, "hangs-with-a-child"),
        (signal.SIGKILL, "hangs"),
    ],
)
def test_a_signal_stops_every_process_and_keeps_the_results_so_far(number, variant, tmp_path):
    marker, report = tmp_path / "hanging", tmp_path / "report.json"
    report.write_text("the last report")
    passing, hanging = ("compact", "size-one-strides", "permuted", "stepped"), "negative-strides"
    rules = [f"--rule=layout.import.{name}" for name in (*passing, hanging)]
    options = (*rules, "--jobs", "1", "--timeout", "3000", "--json", report)
    process = subprocess.Popen(
        [*COMMAND, "run", TOY, *QUICK, *options],
        env={**os.environ, "TOY_VARIANT": variant, "TOY_MARKER": str(marker)},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=heed_ctrl_c,
    )
    wait_until(marker.exists)
    assert len(marked_processes(str(marker))) >= 3
    process.send_signal(number)
    output, _ = process.communicate(timeout=120)
    wait_until(lambda: not marked_processes(str(marker)))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hanging", "report.json"]
    if number == signal.SIGKILL:
        assert report.read_text() == "the last report"
        return
    saved = json.loads(report.read_text())
    assert (process.returncode, saved["complete"]) == (3, False)
    assert [result["verdict"] for result in saved["results"]] == ["pass"] * 4
    assert "INCOMPLETE" in output


def test_a_full_disk_is_named_and_the_matrix_still_printed():
    ran = cli("run", "numpy", *QUICK, "--rule", PERMUTED, "--json", "/dev/full")
    assert ran.returncode == 2
    assert "cannot write /dev/full: no space left" in ran.stderr
    assert "1 pass" in ran.stdout


def test_a_run_writes_every_output_that_is_asked_for(tmp_path):
    outputs = "--json=r.json", "--junit=r.xml", "--markdown=r.md", "--html=site"
    ran = cli("run", TOY, *QUICK, "--rule", PERMUTED, *outputs, cwd=tmp_path, variant=PERMUTED)
    assert ran.returncode == 1
    for name in ("r.json", "r.xml", "r.md", "site/index.html"):
        assert "toylib" in (tmp_path / name).read_text()
    assert "The site is in site/index.html" in ran.stderr


def test_list_and_explain():
    listed = cli("list", "rules").stdout
    assert [line.split()[0] for line in listed.splitlines() if line[0] != " "] == list(RULES)
    assert ["numpy", "installed"] in map(str.split, cli("list", "frameworks").stdout.splitlines())
    explained = cli("explain", "Layout.Import.Byte-Offset").stdout
    for part in ("`byte_offset` is honoured", "must", "DLTensor.byte_offset", "https://"):
        assert part in explained


def test_doctor_shows_each_route():
    ran = cli("doctor", "numpy")
    assert ran.returncode == 0
    assert "dlpack by from_dlpack: works" in ran.stdout


def test_it_runs_where_python_strips_docstrings():
    ran = cli("run", "numpy", "--rule", "layout.import.zero-dim", PYTHONOPTIMIZE="2")
    assert ran.returncode == 0, ran.stderr
    assert "10 pass" in ran.stdout


def test_help_imports_no_command():
    ran = cli("--help", PYTHONPROFILEIMPORTTIME="1")
    assert "merge" in ran.stdout
    assert "click" in ran.stderr
    assert "numpy" not in ran.stderr and "rich" not in ran.stderr


def test_list_imports_none_of_the_supervisor():
    ran = cli("list", "frameworks", PYTHONPROFILEIMPORTTIME="1")
    assert "dlconform.engine.environment" in ran.stderr
    assert "dlconform.engine.runner" not in ran.stderr and "rich" not in ran.stderr


def test_the_supervisor_imports_no_framework_and_no_hypothesis():
    code = (
        "import sys; from dlconform.cli import main\n"
        "for words in (['list', 'frameworks'], ['run', '--rule', '*.compact', sys.argv[1]]):\n"
        "    try: main(args=words)\n"
        "    except SystemExit as end: assert not end.code\n"
        "print(*sys.modules)"
    )
    ran = subprocess.run(
        [sys.executable, "-c", code, TOY], capture_output=True, text=True, check=True
    )
    loaded = set(ran.stdout.splitlines()[-1].split())
    assert "dlconform.engine.session" in loaded
    assert not loaded & {"toy", "torch", "jax", "tensorflow", "nvidia.dali", "hypothesis"}
