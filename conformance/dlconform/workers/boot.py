"""Runs a module of ours in any interpreter: `python -P boot.py FOLDERS MODULE ARGUMENT...`.

FOLDERS is JSON that gives the folder of each of our packages. Only those are made importable.
Putting their parent on the path would let in whatever else is installed beside them.
"""

from __future__ import annotations

import json
import runpy
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path


class OurPackages:
    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._folders:
            return None
        return spec_from_file_location(name, Path(self._folders[name], "__init__.py"))


if __name__ == "__main__":
    sys.meta_path.insert(0, OurPackages(json.loads(sys.argv.pop(1))))
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
