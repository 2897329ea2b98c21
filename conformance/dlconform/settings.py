"""What to run and what counts as failing, from pyproject.toml, a command line or Python."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dlconform.backends.registry import BACKENDS
from dlconform.devices import CPU
from dlconform.engine import discovery, selection
from dlconform.engine.corpus import PROFILES
from dlconform.engine.environment import Environment
from dlconform.engine.session import Options
from dlconform.protocols.registry import PROTOCOLS
from dlconform.rules.catalogue import RULES
from dlconform_reports import disk, expectations, files, toml
from dlconform_reports.entries import Vocabulary
from dlconform_reports.errors import BadInput, located, one_of
from dlconform_reports.judgement import LEVELS, Policy
from dlconform_reports.model import Report


@dataclass(frozen=True)
class Settings:
    """What a user can choose, on the command line, in pyproject.toml or in Python."""

    targets: Sequence[str] = ()
    partners: Sequence[str] = ()
    rules: Sequence[str] = ()
    protocols: Sequence[str] = ()
    device: str = CPU
    python: str = ""
    profile: str = "default"
    seed: int = 0
    #: More than 8 rarely help, since each worker holds a whole framework in memory.
    jobs: int = min(os.cpu_count() or 1, 8)
    timeout: float = 60
    shard: str = "1/1"
    fail_on: str = "fail"
    expect: str = ""
    #: The pyproject.toml that these started from.
    source: Path | None = None

    def updated(self, **values: object) -> Settings:
        """Return the settings with these values checked and put in."""
        return replace(self, **{key: _CHECKS[key](value, key) for key, value in values.items()})

    def options(self) -> Options:
        """Resolve the names in the settings, and return what the engine needs for a run."""
        environment = Environment.of(self.python or None, self.device)
        discovery.resolve([*self.targets, *self.partners], environment)  # Refuses two of one name.
        partners = discovery.resolve(self.partners, environment)
        targets = discovery.resolve(self.targets, environment)
        index, count = map(int, self.shard.split("/"))
        return Options(
            targets or [each for each in discovery.installed(environment) if each not in partners],
            partners,
            selection.select_rules(self.rules),
            [each for each in PROTOCOLS if each in self.protocols or not self.protocols],
            self.profile,
            self.seed,
            self.jobs,
            self.timeout,
            environment,
            shard=(index, count),
        )

    def prepared(self) -> tuple[Options, Policy]:
        """Return the options and the policy for a run that is to be judged."""
        options = self.options()
        policy = self.policy(
            vocabulary(each.name for each in (*options.targets, *options.partners))
        )
        known = policy.expectations.finding_ids if policy.expectations else ()
        return replace(options, known=known), policy

    def policy(self, words: Vocabulary) -> Policy:
        """Read the expectations file, if there is one, and return what turns a run red."""
        if not self.expect:
            return Policy(self.fail_on)
        path = Path(self.expect)
        if not os.path.lexists(path):
            raise BadInput(
                f"there is no expectations file {path}. To start one, run\n"
                "  dlconform run --expect '' --json report.json\n"
                f"  dlconform expect report.json -o {path}"
            )
        return Policy(self.fail_on, expectations.load(path, words))


def vocabulary(frameworks: Iterable[str] = ()) -> Vocabulary:
    """List the names that an expectations file may use."""
    return Vocabulary(list(RULES), PROTOCOLS, BACKENDS, list(frameworks))


def vocabulary_of(report: Report) -> Vocabulary:
    """Return our names together with a report's, which may come from another release."""
    ours = vocabulary(name for run in report.runs for name in run.targets)
    return replace(ours, rules=[*ours.rules, *report.rules])


def nearest_project(folder: Path) -> Path | None:
    """Find the nearest pyproject.toml in this folder or above it."""
    paths = (each / "pyproject.toml" for each in (folder, *folder.parents))
    return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113


def configured(folder: Path) -> Settings:
    """Read [tool.dlconform] of the nearest pyproject.toml."""
    if (path := nearest_project(folder)) is None:
        return Settings()
    with disk.reading(path):
        text = toml.read(path)
        # A file that has nothing for us is not ours to complain about.
        tools = toml.parse(text).get("tool") if "dlconform" in text else None
        if not isinstance(tools, dict) or "dlconform" not in tools:
            return Settings()
        with located("[tool.dlconform]"):
            return _anchored(Settings(source=path).updated(**_fields(tools["dlconform"])), path)


def _fields(table: object) -> dict[str, object]:
    if not isinstance(table, dict):
        raise BadInput("it must be a table")
    names = {name.replace("_", "-"): name for name in _CHECKS if name not in ("partners", "shard")}
    names["with"] = "partners"
    keys = [one_of(key.replace("_", "-"), names, "key") for key in table]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise BadInput(f"{twice[0]} is given twice")
    return {names[key]: value for key, value in zip(keys, table.values(), strict=True)}


def _anchored(settings: Settings, path: Path) -> Settings:
    """Resolve paths against the file's folder. They stay relative, to be short in messages."""

    def anchor(word: str) -> str:
        return os.path.relpath(path.parent / os.path.expanduser(word))  # noqa: PTH111

    is_command = "/" not in settings.python and not (path.parent / settings.python).is_dir()
    return replace(
        settings,
        targets=[discovery.anchored(word, anchor) for word in settings.targets],
        partners=[discovery.anchored(word, anchor) for word in settings.partners],
        python=settings.python and (settings.python if is_command else anchor(settings.python)),
        expect=settings.expect and anchor(settings.expect),
    )


def _path(value: object, name: str) -> str:
    text = toml.string(str(value) if isinstance(value, Path) else value, name)
    if "\0" in text:
        raise BadInput(f"{name} has a null character")
    return text


def _targets(value: object, name: str) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return [_path(item, "each target") for item in items]


def _rules(value: object, name: str) -> list[str]:
    selection.select_rules(globs := toml.strings(value, name))
    return globs


def _protocols(value: object, name: str) -> list[str]:
    return [one_of(word, PROTOCOLS, "protocol") for word in toml.strings(value, name)]


def _choice(names: Collection[str], what: str) -> Callable[[object, str], str]:
    return lambda value, name: one_of(toml.string(value, what), names, what)


def _integer(least: int, most: int) -> Callable[[object, str], int]:
    def check(value: object, name: str) -> int:
        if type(value) is not int or not least <= value <= most:
            raise BadInput(f"{name} must be an integer from {least} to {most}")
        return value

    return check


def _seconds(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not 0 < value <= 86400:
        raise BadInput(f"{name} must be a number of seconds, above 0 and at most 86400")
    return float(value)


def _shard(value: object, name: str) -> str:
    if not files.is_shard(text := toml.string(value, name)):
        raise BadInput(f"the shard is {text!r}. Write I/N, with I from 1 to N and N at most 999.")
    return text


_CHECKS: dict[str, Callable[[object, str], Any]] = {
    "targets": _targets,
    "partners": _targets,
    "rules": _rules,
    "protocols": _protocols,
    "device": _choice(BACKENDS, "device"),
    "python": _path,
    "profile": _choice(PROFILES, "profile"),
    "seed": _integer(0, 2**64 - 1),
    "jobs": _integer(1, 256),
    "timeout": _seconds,
    "shard": _shard,
    "fail_on": _choice(LEVELS, "fail-on level"),
    "expect": _path,
}
