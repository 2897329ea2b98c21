"""The Python in which workers run. It may be another than ours, with nothing of ours installed."""

from __future__ import annotations

import json
import shlex
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dlconform import plugins
from dlconform.workers import extension
from dlconform.workers.inventory import abi, inventory
from dlconform_reports.errors import BadInput

_PACKAGES = ("dlconform", "dlconform_frameworks", "dlconform_reports")
#: Valid in any Python, however old.
_VERSION = "import sys; print('\\nPython %d.%d' % sys.version_info[:2])"
#: The build of our extension for each interpreter that cannot load the installed one.
_extensions: dict[str, dict[str, str]] = {}


def command(python: str, module: str, *arguments: str) -> list[str]:
    """Build the command line on which `python` runs one of our modules."""
    boot = str(Path(__file__).with_name("boot.py"))
    # -P: in a framework's own repository, the working directory would shadow its build.
    setup = {
        "ours": _files_of(_PACKAGES) | _extensions.get(python, {}),
        "plugins": [vars(each) for each in plugins.installed()],
        "theirs": _files_of(
            tuple(each.package for each in plugins.installed() if not each.is_ours)
        ),
    }
    return [python, "-P", boot, json.dumps(setup), module, *arguments]


@cache
def _files_of(packages: tuple[str, ...]) -> dict[str, str]:
    specs = {name: find_spec(name) for name in packages}
    return {name: spec.origin for name, spec in specs.items() if spec and spec.origin}


def locate(python: str | Path | None) -> str:
    """Find the interpreter that a user names by its path, command or environment's folder."""
    if python is None:
        return sys.executable
    path = Path(python).expanduser()
    if path.is_dir():
        path = path / "bin" / "python"
    found = shutil.which(path.absolute() if "/" in str(python) else path)  # A Path drops "./".
    if found is None:
        raise BadInput(f"there is no Python interpreter at {python}")
    found = str(Path(found).absolute())  # Not resolved: an environment's interpreter is a link.
    name, _, version = _last_line([found, "-c", _VERSION]).partition(" ")
    if name != "Python":
        raise BadInput(f"{python} is not a Python interpreter")
    if tuple(map(int, version.split("."))) < (3, 11):
        raise BadInput(f"{python} is Python {version}, and workers need 3.11 or later")
    capabilities = ask(found, "", {}, ["numpy"])
    if not capabilities["modules"]:
        install = shlex.join([found, "-m", "pip", "install", "numpy"])
        raise BadInput(f"{python} has no NumPy. Install it with: {install}")
    if capabilities["abi"] != abi():
        built = extension.built_for(found, capabilities["suffix"], capabilities["include"])
        _extensions[found] = {extension.MODULE: str(built)}
    return found


def ask(python: str, group: str, built_in: dict[str, str], modules: list[str]) -> dict[str, Any]:
    """Return the `inventory` of an interpreter."""
    if python == sys.executable:
        return inventory(group, built_in, modules)
    return answer(python, "dlconform.workers.inventory", json.dumps([group, built_in, modules]))


def answer(python: str, module: str, *arguments: str) -> dict[str, Any]:
    """Return the JSON that one of our modules prints there."""
    found: dict[str, Any] = json.loads(_last_line(command(python, module, *arguments)))
    return found


def _last_line(arguments: list[str]) -> str:
    """Run a command and return its last line, since an environment may print as it starts."""
    try:
        ran = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BadInput(f"cannot run {arguments[0]}: {error}") from None
    output = (ran.stderr if ran.returncode else ran.stdout).decode(errors="replace")
    last = output.strip().rpartition("\n")[2]
    if ran.returncode:
        raise BadInput(f"cannot run {arguments[0]} as Python: {last or 'it fails'}")
    return last
