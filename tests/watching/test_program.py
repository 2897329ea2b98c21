"""`dlconform watch` runs a program as `python` does, and reports however it ends."""

import json
import signal
import subprocess
import sys
import textwrap

import pytest

from support import COMMAND, cli, heed_ctrl_c

#: Line 3 is a crossing, and line 4 is a hazard.
HEAD = """import array, numpy as np
from numpy import frombuffer
frombuffer(bytes(8))
"""
HAZARD = HEAD + 'np.asarray(array.array("q", [2**40]), "int32")\n'


@pytest.fixture
def watch(tmp_path):
    def run(source, *arguments, options=()):
        (tmp_path / "job.py").write_text(source)
        return cli("watch", *options, "job.py", *arguments, cwd=tmp_path)

    return run


def unwatched(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


BEHAVIOUR = """
import atexit, gc, inspect, multiprocessing, os, pickle, sys, threading, warnings, weakref

print(sys.argv, sys.path[0], __name__, __file__, sorted(globals()))
print("to standard error", file=sys.stderr)
warnings.warn("a warning")

class Batch(bytearray):
    pass

for function in (np.asarray, frombuffer, np.require):
    print(function.__name__, function.__module__, function.__doc__, inspect.isbuiltin(function))
    print(pickle.dumps(function), pickle.loads(pickle.dumps(function)) is function)
print(pickle.loads(pickle.dumps(Batch(1))), inspect.signature(np.require))

gc.disable()
source = Batch(8)
references = sys.getrefcount(source)
alive = weakref.ref(result := frombuffer(source))
del result
print(alive(), sys.getrefcount(source) - references)
source.extend(b"no export is left open")

try:
    frombuffer(b"odd")
except ValueError as error:
    print(error, error.__traceback__.tb_next)

def work():
    for _ in range(500):
        frombuffer(source, "uint8")

threads = [threading.Thread(target=work) for _ in range(4)]
[each.start() for each in threads]
[each.join() for each in threads]
print(threading.active_count(), sys.gettrace(), sys.getprofile())
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(frombuffer, [bytes(8)]))
print({"torch", "jax", "tensorflow", "pandas", "polars", "pyarrow", "PIL"} & set(sys.modules))
threading.Timer(0.05, lambda: print("late", frombuffer(bytes(16)))).start()
atexit.register(print, "at exit")
"""


def test_the_program_behaves_as_it_does_unwatched(watch, tmp_path):
    arguments = "--json", "-m", "two words", "--help"
    ran = watch(HEAD + BEHAVIOUR, *arguments, options=["--json", "seen.json"])
    plain = unwatched(tmp_path, "job.py", *arguments)
    assert (ran.returncode, ran.stdout) == (plain.returncode, plain.stdout) == (0, plain.stdout)
    assert ran.stderr.startswith(plain.stderr)
    assert ran.stderr.endswith("dlconform watch: 2,003 crossings on 4 lines, and no harm seen.\n")
    first, _, threads, _ = json.loads((tmp_path / "seen.json").read_text())["crossings"]
    assert (first["location"], first["call"]) == ("job.py:3", "numpy.frombuffer")
    assert (threads["outcome"], threads["count"], threads["bytes"]) == ("shared", 2000, 60000)


def test_not_even_numpy_is_imported_for_a_program_that_lacks_it(watch):
    ran = watch("import sys; print('numpy' in sys.modules)")
    assert (ran.returncode, ran.stdout) == (0, "False\n")
    assert "0 crossings" in ran.stderr


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (HAZARD, 1),
        (HAZARD + "raise SystemExit(0)", 1),
        (HAZARD + "raise SystemExit(7)", 7),
        (HAZARD + "import os; os._exit(0)", 1),
        (HEAD + "raise SystemExit(7)", 7),
    ],
)
def test_the_status_is_the_programs_and_else_says_whether_harm_came(watch, source, status):
    ran = watch(source)
    assert ran.returncode == status
    assert "shared   job.py:3" in ran.stderr
    assert ("HAZARD   job.py:4" in ran.stderr) == source.startswith(HAZARD)


@pytest.mark.parametrize("source", [HEAD + "def f():\n    1 / 0\nf()", "def ("])
def test_a_program_that_raises_keeps_its_traceback_and_gets_a_report(watch, tmp_path, source):
    ran, plain = watch(source), unwatched(tmp_path, "job.py")
    assert ran.returncode == plain.returncode == 1
    assert ran.stderr.startswith(plain.stderr)
    assert "dlconform watch: " in ran.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_program_that_is_interrupted_gets_a_report(tmp_path, number):
    (tmp_path / "job.py").write_text(HAZARD + "import time; print(flush=True); time.sleep(600)")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*COMMAND, "watch", "--json", "seen.json", "job.py"]
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=heed_ctrl_c, **pipes) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert "HAZARD   job.py:4" in process.communicate(timeout=60)[1]
    assert process.returncode == -number
    [hazard] = json.loads((tmp_path / "seen.json").read_text())["hazards"]
    assert (hazard["location"], hazard["kind"]) == ("job.py:4", "narrowed")


def test_a_module_is_run_as_python_runs_it(tmp_path):
    (tmp_path / "jobs").mkdir()
    source = HEAD + "import sys; print(sys.argv, sys.path[0], __name__, __package__)"
    (tmp_path / "jobs" / "train.py").write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    ran = cli("watch", "-m", "jobs.train", "-x", cwd=tmp_path)
    assert (ran.returncode, ran.stdout) == (0, unwatched(tmp_path, "-m", "jobs.train", "-x").stdout)
    assert "shared   jobs/train.py:3" in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.py", "there is no script absent.py"),
        ("python job.py", "Leave out the name of the interpreter"),
        ("-m absent.train", "there is no module absent.train"),
        ("", "name a SCRIPT"),
        ("--json job.py job.py", "job.py"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(tmp_path, arguments, message):
    (script := tmp_path / "job.py").write_text("print('ran')")
    ran = cli("watch", *arguments.split(), cwd=tmp_path)
    assert (ran.returncode, ran.stdout, script.read_text()) == (2, "", "print('ran')")
    assert message in ran.stderr


@pytest.mark.parametrize(
    ("options", "dtype", "status"), [([], "int64", 0), ([], "int32", 1), (["-n1"], "int32", 1)]
)
def test_the_pytest_flag(tmp_path, options, dtype, status):
    source = f"""
        import array, numpy as np
        def test_it():
            np.asarray(array.array("q", [2**40]), "{dtype}")
    """
    (tmp_path / "test_it.py").write_text(textwrap.dedent(source))
    ran = unwatched(tmp_path, "-m", "pytest", "--dlconform-watch", *options)
    assert ran.returncode == status
    assert "1 passed" in ran.stdout
    assert "1 crossing on 1 line" in ran.stdout
    assert ("HAZARD   test_it.py:4" in ran.stdout) == bool(status)
