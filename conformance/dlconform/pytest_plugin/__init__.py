"""`pytest --dlconform`. Every pytest run loads this module, so it imports almost nothing."""

from __future__ import annotations

import pytest

from dlconform.pytest_plugin.options import REPEATED, SINGLE


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--dlconform` and the options that go with it."""
    group = parser.getgroup("dlconform", "conformance of zero-copy tensor exchange")
    group.addoption(
        "--dlconform",
        action="append",
        nargs="?",
        const="",
        metavar="TARGET",
        help="Add the suite's tests for TARGET, by default the targets in [tool.dlconform].",
    )
    for name in (*REPEATED, *SINGLE):
        group.addoption(
            f"--dlconform-{name}",
            action="append" if name in REPEATED else "store",
            type=SINGLE.get(name, str),
            metavar="VALUE",
            help=f"As `dlconform run --{name}`.",
        )


def pytest_configure(config: pytest.Config) -> None:
    """Load the suite, if `--dlconform` is given."""
    if (targets := config.getoption("dlconform")) is None:
        return
    from dlconform.plugins import PluginError

    try:
        from dlconform.pytest_plugin.suite import Suite, without_test_paths
    except PluginError as error:
        raise pytest.UsageError(f"dlconform: {error}") from None

    names = REPEATED | {name: name.replace("-", "_") for name in SINGLE}
    given = {setting: config.getoption(f"--dlconform-{name}") for name, setting in names.items()}
    given["targets"] = without_test_paths(config, [*filter(None, targets)]) or None
    typed = {setting: value for setting, value in given.items() if value is not None}
    config.addinivalue_line("markers", "dlconform: a test of the dlconform suite")
    config.pluginmanager.register(Suite(config, typed), "dlconform-suite")
