"""The caller is left as it was: its files, its pipes and its list of processes."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import dlconform
from dlconform.system import descriptors
from support import COMMAND, heed_ctrl_c

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

DATA = bytes(range(256)) * 256
SMALL = {"dtypes": ["uint8"], "shapes": [(8,)], "producers": [], "jobs": 1}


class Lazy:
    """Reads its values when it is first converted or pickled, as an image from a file does."""

    def __init__(self, read):
        self.read, self.values = read, None

    def __array__(self, dtype=None, copy=None):
        if self.values is None:
            self.values = np.frombuffer(self.read(), "uint8").copy()
        return self.values

    def __reduce__(self):
        return np.array, (self.__array__(),)


def offset(file):
    return os.lseek(file if isinstance(file, int) else file.fileno(), 0, os.SEEK_CUR)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "data").write_bytes(DATA)
    return path


def diagnosed(x):
    found = dlconform.diagnose(x, "numpy")
    assert (found.outcome, found.exports["__array__"].status) == ("shared", "exported")
    return found.exports["__array__"].shape


USES = {
    "diagnose": diagnosed,
    "check": lambda lazy: dlconform.check(lambda x: np.asarray(x) + lazy, **SMALL),
    "check_result": lambda lazy: dlconform.check_result(lambda: np.arange(5, 13), equals=lazy),
}


@pytest.mark.parametrize("use", USES)
def test_no_offset_is_moved(use, path):
    with path.open("rb") as file, path.open("r+b", buffering=0) as raw:
        file.seek(5), raw.seek(5)
        USES[use](Lazy(lambda: file.read(8) and os.read(raw.fileno(), 8)))
        assert (offset(file), offset(raw), file.read()) == (5, 5, DATA[5:])


def test_a_slow_read_moves_no_offset_either(path):
    with path.open("rb", buffering=0) as raw:
        raw.seek(5)
        USES["check_result"](Lazy(lambda: time.sleep(0.8) or raw.read(8)))
        assert offset(raw) == 5


def test_an_object_that_waits_for_one_of_the_callers_threads_is_still_read():
    def read():
        values = pool.submit(lambda: DATA[5:13])
        while not wait([values], timeout=0.2).done:  # As a library that looks for signals does.
            pass
        return values.result()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert USES["check_result"](Lazy(read)).select(verdict="pass")


def test_a_text_file_in_a_closure_is_not_read(path):
    path.write_text("1\n" * 9000)
    with path.open() as file:
        file.readline()
        before = offset(file)
        with pytest.raises(dlconform.Nonconforming):
            dlconform.check(lambda x: np.asarray(x) + bool(file), like=lambda x: x, **SMALL)
        assert offset(file) == before


@pytest.mark.parametrize("mode", ["a+b", "r+b"])
def test_a_pending_write_is_seen_and_is_not_written(mode, path):
    with path.open(mode) as file, (log := path.with_name("log")).open("a") as logging:
        file.seek(0, os.SEEK_END), file.write(b"pending"), logging.write("once")

        def read():
            logging.flush(), file.seek(0)
            return file.read()

        assert diagnosed(Lazy(read)) == (len(DATA) + 7,)
        assert (path.read_bytes(), log.read_text()) == (DATA, "")
    assert (path.read_bytes(), log.read_text()) == (DATA + b"pending", "once")


def test_a_file_too_large_to_copy_is_still_read(path, monkeypatch):
    monkeypatch.setattr(descriptors, "MOST_COPIED", 100)
    with path.open("r+b") as file:
        path.unlink()
        assert diagnosed(Lazy(file.read)) == (len(DATA),)
        assert offset(file) == 0


def test_nothing_is_taken_from_a_pipe_or_sent_to_a_socket():
    (out, into), (near, far) = os.pipe(), socket.socketpair()
    with near, far, os.fdopen(out, "rb", 0) as pipe, os.fdopen(into, "wb", 0) as writer:
        writer.write(b"mine"), os.set_blocking(out, False), far.setblocking(False)
        dlconform.diagnose(Lazy(lambda: os.write(near.fileno(), b"hello") and pipe.read(2)))
        assert pipe.read(9) == b"mine"
        with pytest.raises(BlockingIOError):
            far.recv(9)


def test_a_caller_may_have_closed_its_streams_and_set_a_timeout_for_sockets():
    script = """
import os, socket
from dlconform.system.isolation import Isolation
from functools import partial

socket.setdefaulttimeout(5)
os.closerange(0, 3)
for run in (Isolation().fork, Isolation().spawn):
    assert run(partial(bytes, 2**24)) == bytes(2**24)
os._exit(7 + os.dup(os.open(os.devnull, os.O_RDONLY)))  # The first two are still free.
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 8


#: Starts processes that a group's signal would miss, and lists them in a file.
STARTS_DAEMONS = """
import os, subprocess

def start():
    line = f"sleep 600 & echo $! >> {LISTED!r}"
    subprocess.run(["sh", "-c", line], env={}, start_new_session=True)
"""


@pytest.fixture
def daemons(tmp_path):
    """Gives the source that starts them, and a function that lists those that are alive."""
    (listed := tmp_path / "daemons").touch()

    def alive():
        pids = listed.read_text().split()
        assert pids
        return [int(pid) for pid in pids if Path("/proc", pid).exists()]

    yield f"LISTED = {str(listed)!r}\n{STARTS_DAEMONS}", alive
    for pid in alive():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("use", ["diagnose", "check", "check_result"])
def test_no_process_is_left_behind(use, daemons):
    source, alive = daemons
    exec(source + "\ndef once(done=[]):\n    done or done.append(start())", names := {})
    once = names["once"]
    if use == "diagnose":
        diagnosed(Lazy(lambda: once() or DATA))
    elif use == "check":
        dlconform.check(lambda x: once() or np.array(x), **SMALL)
    else:
        dlconform.check_result(lambda: once() or np.ones(3), equals=np.ones(3))
    assert alive() == []


HANGS = "\nimport time\nstart()\ndef from_dlpack(x, **k):\n    start(); time.sleep(600)\n"
CALLERS = {
    "command": lambda target: [*COMMAND, "run", target],
    "run": lambda target: [sys.executable, "-c", f"import dlconform; dlconform.run({target!r})"],
    "diagnose": lambda target: [
        *(sys.executable, "-c"),
        f"import dlconform, numpy; dlconform.diagnose(numpy.ones(3), {target!r}, timeout=600)",
    ],
}


@pytest.mark.parametrize(
    ("caller", "number"),
    [
        ("command", signal.SIGTERM),
        ("command", signal.SIGKILL),
        ("run", signal.SIGTERM),
        ("diagnose", signal.SIGINT),
        ("diagnose", signal.SIGKILL),
    ],
)
def test_nothing_stays_after_a_signal(caller, number, daemons, library, tmp_path):
    source, alive = daemons
    command = CALLERS[caller](library(source + HANGS))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, preexec_fn=heed_ctrl_c, **quiet) as process:
        while len((tmp_path / "daemons").read_text().split()) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
    deadline = time.monotonic() + 30
    while alive() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert alive() == []
