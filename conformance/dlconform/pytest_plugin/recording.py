"""`pytest --dlconform-check`: records calls while the tests run, and then checks them."""

from __future__ import annotations

import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from dlconform.recording.recorder import CallRecorder
from dlconform_reports.controls import printable
from dlconform_reports.errors import BadInput

_FOLDER = "dlconform_calls"


class Recording:
    """Records in each process that runs tests."""

    def __init__(self, modules: Sequence[str], folder: Path) -> None:
        self._modules, self._folder = modules, folder
        self._recorder: CallRecorder | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell one of xdist's workers where to keep its recording."""
        node.workerinput[_FOLDER] = str(self._folder)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config) -> None:
        """Begin only now, since collecting is what puts a module beside its tests on the path."""
        try:
            self._recorder = CallRecorder(self._modules, self._folder)
        except BadInput as error:
            text = printable(f"--dlconform-check: {error}")
            report = pytest.CollectReport("--dlconform-check", "failed", text, [])
            config.hook.pytest_collectreport(report=report)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        """Tell the recorder which test makes the calls that follow."""
        if self._recorder:
            self._recorder.begin(nodeid)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """Save this process's recording once its tests have run."""
        try:
            return (yield)
        finally:
            if self._recorder:
                self._recorder.close()


def register(config: pytest.Config, modules: Sequence[str], typed: dict[str, Any]) -> None:
    """Add the plugins that this process needs. Under xdist, the controller alone checks."""
    if odd := [each for each in modules if not all(map(str.isidentifier, each.split(".")))]:
        raise pytest.UsageError(printable(f"--dlconform-check: {odd[0]!r} is no name of a module"))
    if hasattr(config, "workerinput"):
        folder = Path(config.workerinput[_FOLDER])
    else:
        from dlconform.pytest_plugin.checking import Checking

        scratch = tempfile.TemporaryDirectory(prefix="dlconform-calls-")
        config.add_cleanup(scratch.cleanup)
        folder = Path(scratch.name)
        config.pluginmanager.register(
            Checking(config, modules, typed, folder), "dlconform-checking"
        )
    config.pluginmanager.register(Recording(modules, folder), "dlconform-recording")
