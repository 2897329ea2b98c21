"""Runs a script or a module as `python` would, under a watch. `dlconform watch` becomes this."""

from __future__ import annotations

import atexit
import builtins
import json
import os
import pkgutil
import runpy
import signal
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from dlconform.watching import _native, session
from dlconform.watching.diversion import divert
from dlconform.watching.results import Hazard, Watched
from dlconform_reports import disk
from dlconform_reports.errors import BadInput


class _Report(Watched):
    """Is delivered once, however the program ends."""

    def __init__(self, json_file: str, folder: str) -> None:
        super().__init__(folder=folder)
        self._json_file, self._process = json_file, os.getpid()
        self.succeeded = False

    def before_death(self, hazard: Hazard) -> None:
        session.look_for_writes()
        super().before_death(hazard)
        self._save()

    def _save(self) -> bool:
        try:
            if self._json_file:
                disk.write_atomically(Path(self._json_file), json.dumps(self.to_json(), indent=1))
        except BadInput as error:
            self._say(f"Error: {error}")
            return False
        return True

    def _say(self, text: str) -> None:
        with suppress(OSError), open(2, "w", errors="backslashreplace", closefd=False) as stream:
            print(text, file=stream)

    def deliver(self) -> bool:
        """Print the report, and say whether the status must become 1."""
        if os.getpid() != self._process or not self.is_open:
            return False
        session.stop(self)
        self._say(str(self))
        return not self._save() or self.harmed

    def at_exit(self) -> None:
        for stream in (sys.stdout, sys.stderr):  # The report comes after the program's output.
            with suppress(Exception):
                stream.flush()
        if self.deliver() and self.succeeded:
            _native.fail_at_exit()

    def at_hard_exit(self, args: Any, kwargs: Any = None) -> None:
        if self.deliver() and args == (0,):
            os._exit(1)

    def at_termination(self, number: int, frame: object) -> None:
        self.deliver()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def in_a_child(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self.at_termination:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def main() -> None:
    """Take the JSON file or nothing, then `-m MODULE` or a script, and the program's arguments."""
    json_file, *sys.argv = sys.argv[1:]
    report = _Report(json_file, "" if Path(sys.argv[0]).is_absolute() else str(Path.cwd()))
    atexit.register(report.at_exit)  # This runs last, once threads and other handlers are done.
    divert(os._exit, report.at_hard_exit, outermost_only=False)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, report.at_termination)
        os.register_at_fork(after_in_child=report.in_a_child)
    session.start(report)
    try:
        _run()
    except SystemExit as leaving:
        code = leaving.code
        report.succeeded = code is None or (isinstance(code, int) and code % 256 == 0)
        raise
    except BaseException:
        _hide_our_frames()
        raise
    report.succeeded = True


def _run() -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    path = Path(sys.argv[0]).absolute()
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
    if sys.argv[0] == "-m":
        sys.path[:0] = [] if sys.flags.safe_path else [str(Path.cwd())]
        run_module(sys.argv.pop(1))
    elif pkgutil.get_importer(str(path)):  # It is a folder or a zip file.
        sys.path.insert(0, str(path))
        run_module("__main__", alter_argv=False)
    else:
        sys.path[:0] = [] if sys.flags.safe_path else [str(path.resolve().parent)]
        loader = SourceFileLoader("__main__", str(path))
        vars(main).update(__file__=str(path), __cached__=None, __loader__=loader)
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(main))


def _hide_our_frames() -> None:
    """Have the traceback that is about to be printed start in the program."""
    hook = sys.excepthook

    def without_ours(kind: Any, error: BaseException, trace: TracebackType | None) -> None:
        trace = trace and trace.tb_next  # The first is the line that called `main`.
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.excepthook = hook
        hook(kind, error.with_traceback(trace), trace)

    sys.excepthook = without_ours
