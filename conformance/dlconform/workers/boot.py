"""Runs a module of ours in any interpreter: `python -P boot.py SETUP MODULE ARGUMENT...`.

SETUP is JSON that lists the plugins, and gives the file of each package that they and we need. Only
those are made importable. Their parent on the path would let in whatever is installed beside them.
The module runs under a keeper, so that nothing which a library starts there is left behind.
"""

from __future__ import annotations

import gc
import json
import runpy
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location


class KnownPackages:
    """Finds the given modules at their files, and nothing that lies beside them."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        """Return the spec of one of the given modules, and leave the rest to other finders."""
        if name not in self._files:
            return None
        return spec_from_file_location(name, self._files[name])


if __name__ == "__main__":
    gc.disable()  # Imports make little garbage. A worker enables it once it has a target.
    setup = json.loads(sys.argv.pop(1))
    # A plugin's package may hold the library under test, so the interpreter's own copy comes first.
    sys.meta_path[:] = KnownPackages(setup["ours"]), *sys.meta_path, KnownPackages(setup["theirs"])
    from dlconform import plugins
    from dlconform.system.keeper import continue_under_keeper

    plugins.inherited += (plugins.Plugin(**each) for each in setup["plugins"])
    continue_under_keeper()
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
