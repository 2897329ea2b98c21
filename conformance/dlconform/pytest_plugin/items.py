"""One test of the suite, as pytest sees it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from dlconform_reports.controls import printable


class Failure(Exception):
    """Fails a test. Its message says everything, so it is shown without a traceback."""


class Tolerated(Exception):
    """Says that a test has findings, none of which fails the run."""


class Check(pytest.Item):
    """One of the suite's tests, as an item of pytest."""

    def __init__(
        self, name: str, *, body: Callable[[], None], environment: str, **keywords: Any
    ) -> None:
        # The id that pytest 9.2 would make of a name with brackets is one that --lf never finds.
        super().__init__(name, nodeid=f"dlconform::{name}", **keywords)
        self._body, self._environment = body, environment
        self.add_marker("dlconform")
        self.user_properties.append(("dlconform", environment))

    def runtest(self) -> None:
        """Run the test. A finding that the expectations file lists makes it an xfail."""
        try:
            self._body()
        except Tolerated as known:
            # Marked only now: an expected finding that is gone has already failed this test, with
            # more to say than pytest's own XPASS.
            self.add_marker(pytest.mark.xfail(reason=str(known), raises=Tolerated, strict=True))
            raise

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        """Show a finding as its text and the tested versions, with no traceback of ours."""
        if isinstance(excinfo.value, Failure | Tolerated):
            return printable(f"{excinfo.value}\n\nTested: {self._environment}")
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Give pytest the place and the name under which it lists the item."""
        # Given the bare name, -v would take its dots for those of a class and print :: instead.
        return self.path / "dlconform", 0, f"{self.name} (dlconform)"
