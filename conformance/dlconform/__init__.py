"""The conformance suite for zero-copy tensor exchange.

Each name is imported on first use, so that a worker loads only the standard library and NumPy, and
the pytest plugin costs nothing until it is asked for.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "BadInput",
    "IncompleteCheckWarning",
    "Nonconforming",
    "Report",
    "Verdict",
    "check",
    "check_result",
    "diagnose",
    "load",
    "run",
    "save",
    "watch",
]

if TYPE_CHECKING:
    from dlconform.api import run
    from dlconform.diagnosis.api import diagnose
    from dlconform.functions.api import IncompleteCheckWarning, Nonconforming, check, check_result
    from dlconform.watching.session import watch
    from dlconform_reports.errors import BadInput
    from dlconform_reports.files import load, save
    from dlconform_reports.model import Report, Verdict
else:
    _HOMES = {
        "BadInput": "dlconform_reports.errors",
        "IncompleteCheckWarning": "dlconform.functions.api",
        "Nonconforming": "dlconform.functions.api",
        "Report": "dlconform_reports.model",
        "Verdict": "dlconform_reports.model",
        "check": "dlconform.functions.api",
        "check_result": "dlconform.functions.api",
        "diagnose": "dlconform.diagnosis.api",
        "load": "dlconform_reports.files",
        "run": "dlconform.api",
        "save": "dlconform_reports.files",
        "watch": "dlconform.watching.session",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'dlconform' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__():
        return [*globals(), *__all__]
