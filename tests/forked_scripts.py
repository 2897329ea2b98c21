"""Runs many scripts for the price of one import: `forked_scripts.py MODULES SCRIPT...`.

Each runs in a fork that has the modules loaded and nothing else done. Its output and exit status
go to files beside it.
"""

import gc
import importlib
import os
import runpy
import sys
import traceback
from pathlib import Path


def run(script):
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(script.with_suffix(suffix), os.O_WRONLY | os.O_CREAT), descriptor)
    status = 0
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
        status = 99
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    for module in sys.argv[1].split():
        importlib.import_module(module)
    gc.freeze()  # Or each collection in a script would walk all the frameworks.
    for script in map(Path, sys.argv[2:]):
        pid = os.fork() or run(script)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        script.with_suffix(".status").write_text(str(status))
