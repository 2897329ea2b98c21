"""Runs a module of ours in any interpreter: `python -P boot.py FILES MODULE ARGUMENT...`.

FILES is JSON that gives the file of each of our packages, and maybe of our extension. Only those
are made importable. Their parent on the path would let in whatever is installed beside them.
The module runs under a keeper, so that nothing which a library starts there is left behind.
"""

from __future__ import annotations

import json
import runpy
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location


class OurPackages:
    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._files:
            return None
        return spec_from_file_location(name, self._files[name])


if __name__ == "__main__":
    sys.meta_path.insert(0, OurPackages(json.loads(sys.argv.pop(1))))
    from dlconform.system.keeper import continue_under_keeper

    continue_under_keeper()
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
