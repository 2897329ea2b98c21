"""Our options of pytest. Every pytest run loads this module, so it imports almost nothing."""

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
    group.addoption(
        "--dlconform-check",
        action="append",
        metavar="MODULE",
        help="Record the tests' calls of MODULE's public functions, and then check them.",
    )
    group.addoption("--dlconform-json", metavar="FILE", help="Write the report of those checks.")
    group.addoption(
        "--dlconform-watch",
        action="store_true",
        help="Report each line at which memory crosses between libraries, and fail on a hazard.",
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
    """Load what the options ask for, if anything."""
    targets, modules = config.getoption("dlconform"), config.getoption("dlconform_check")
    if config.getoption("dlconform_json") and not modules:
        raise pytest.UsageError("--dlconform-json needs --dlconform-check=MODULE")
    if config.getoption("dlconform_watch"):
        from dlconform.pytest_plugin.watching import Watching

        config.pluginmanager.register(Watching(config), "dlconform-watching")
    if targets is None and not modules:
        return
    from dlconform.plugins import PluginError

    names = REPEATED | {name: name.replace("-", "_") for name in SINGLE}
    given = {setting: config.getoption(f"--dlconform-{name}") for name, setting in names.items()}
    typed = {setting: value for setting, value in given.items() if value is not None}
    try:
        if modules:
            from dlconform.pytest_plugin import recording

            recording.register(config, list(dict.fromkeys(modules)), typed)
        if targets is not None:
            from dlconform.pytest_plugin.suite import Suite, without_test_paths

            named = without_test_paths(config, [*filter(None, targets)])
            config.addinivalue_line("markers", "dlconform: a test of the dlconform suite")
            suite = Suite(config, typed | ({"targets": named} if named else {}))
            config.pluginmanager.register(suite, "dlconform-suite")
    except PluginError as error:
        raise pytest.UsageError(f"dlconform: {error}") from None
