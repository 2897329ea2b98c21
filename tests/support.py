"""Ways for tests to run the suite."""

import ast
import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import nullcontext
from importlib import resources
from pathlib import Path
from unittest import mock

from dlconform.backends.registry import BACKENDS
from dlconform.engine import discovery, selection
from dlconform.engine.combinations import Combinations
from dlconform.engine.environment import Environment
from dlconform.engine.session import Options, Session
from dlconform.rules.catalogue import RULES
from dlconform.simulation.build import environment
from dlconform_reports.model import Verdict

ROOT = Path(__file__).parent.parent
LIBRARIES = ROOT / "tests" / "libraries"
TOY = str(LIBRARIES / "toylib.py")
GPU_TOY = str(LIBRARIES / "gpulib.py")
COMMAND = [sys.executable, "-m", "dlconform"]
SCHEMA = json.loads(resources.files("dlconform_reports").joinpath("schema.json").read_text())
ACCUSATIONS = {Verdict.CRASH, Verdict.TIMEOUT, Verdict.FAIL, Verdict.HAZARD}


def examine(variant, *globs, targets=(TOY,), partners=(), profile="quick", device="cpu", **options):
    """The report on one variant of the toy library."""
    where = Environment(device=BACKENDS[device].device)
    chosen = [discovery.resolve(words, where) for words in (targets, partners)]
    rules = selection.select_rules(globs)
    with mock.patch.dict(os.environ, TOY_VARIANT=variant):
        return Session(Options(*chosen, rules, profile=profile, environment=where, **options)).run()


def without_combinations():
    """Leave out the covering set, which is most of a run's cases, unless DLCONFORM_FULL is set."""
    if os.environ.get("DLCONFORM_FULL"):
        return nullcontext()
    return mock.patch.object(Combinations, "pairs", lambda self, results: [])


def is_usual(test, capabilities):
    """Whether each side of the test takes its first route."""
    ends = (
        (test.producer, "export", test.export_route),
        (test.consumer, "import", test.import_route),
    )
    routes = ((capabilities[n].route(side, test.protocol), r) for n, side, r in ends if r)
    return all(first and first.name == taken for first, taken in routes)


def derived_library(folder, source, name="mine"):
    """The target for an array API library that is NumPy, but for what `source` defines."""
    head = "import numpy as np\nfrom numpy import *\nfrom numpy import __version__, bool\n"
    head += "from builtins import abs, all, any, max, min, sum\n"
    (folder / f"{name}.py").write_text(head + textwrap.dedent(source))
    return f"array-api:{name}"


def findings(report):
    return [finding for _, finding in report.findings()]


def cli(*arguments, variant="", cwd=None, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env={**os.environ, "TOY_VARIANT": variant, **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
    )


def run_script(script, folder, variant="", simulated=False):
    path = folder / "repro.py"
    path.write_text(script)
    return subprocess.run(
        [sys.executable, path],
        env={
            **os.environ,
            **(environment().variables if simulated else {}),
            "TOY_VARIANT": variant,
        },
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
    )


def scripts_that_do_not_show_their_fault(findings, folder, simulated=False):
    """Of (result, finding) pairs. Importing a framework for each would take many minutes.

    So they are forked from one process, but for those about the interpreter's start or exit.
    DLCONFORM_FULL=1 gives each a process of its own.
    """
    runs, forked, modules = [], {}, set()
    for result, finding in findings:
        rule = RULES[result.rule]
        if (
            rule.execution.exits
            or rule.execution.debug_allocator
            or os.environ.get("DLCONFORM_FULL")
        ):
            runs.append((finding, run_script(finding.repro, folder, simulated=simulated)))
        else:
            forked[path := folder / f"{finding.id}.py"] = finding
            path.write_text(finding.repro)
            modules |= {name.replace("nvidia", "nvidia.dali") for name in imports_of(finding.repro)}
    variables = {**os.environ, **(environment().variables if simulated else {})}
    command = [
        sys.executable,
        "-P",
        ROOT / "tests" / "forked_scripts.py",
        " ".join(sorted(modules)),
    ]
    subprocess.run([*command, *forked], env=variables, cwd=folder, check=True, timeout=900)
    for path, finding in forked.items():
        status, *output = (
            path.with_suffix(suffix).read_text(errors="replace")
            for suffix in (".status", ".out", ".err")
        )
        runs.append((finding, subprocess.CompletedProcess(path, int(status), *output)))
    return [f.repro + ran.stdout + ran.stderr for f, ran in runs if not shows_its_fault(f, ran)]


def shows_its_fault(finding, ran):
    """Whether a script failed for the finding's reason, and not of some slip of its own."""
    if finding.kind in ("crash", "timeout"):
        return ran.returncode < 0 and "expected:" in ran.stdout
    return ran.returncode == 1 and "expected:" in ran.stdout and "actual:" in ran.stdout


def imports_of(script):
    nodes = list(ast.walk(ast.parse(script)))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def unused_definitions(script):
    """The imports, functions and classes of a script that nothing in it mentions."""
    tree = ast.parse(script)
    names = {n.name for n in tree.body if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    aliases = (node for node in ast.walk(tree) if isinstance(node, ast.alias))
    names |= {alias.asname or alias.name.partition(".")[0] for alias in aliases}
    return names - {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def heed_ctrl_c():
    """Undo what a shell does to a job in the background, whose children would ignore Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
