"""Makes packages that have plugins, and runs the suite with them."""

from dlconform_reports import files
from support import cli

HEAD = """
from dlconform.backends.base import Backend, DeviceSetup
from dlconform.protocols.base import ExchangeProtocol
from dlconform.protocols.buffer import BufferProtocol
"""
RULES = """
from dlconform.cases.model import Tensor
from dlconform.rules.definition import Follows, Role, rule

def declared(id="layout.export.mine", *sources, **options):
    @rule(id, "must", *sources, **{"cases": "arrays"} | options)
    def mine(ctx, producer, reference, case):
        "It holds."
    return mine
"""
BACKEND = "class Mine(Backend):\n    name = 'mine'\n    def prepare(self, python): pass\n    "


def install(folder, **sources):
    """Make a package in this folder that has a plugin `mine` in each of these groups."""
    (info := folder / "my_plugins-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-plugins\nVersion: 1\n")
    with (info / "entry_points.txt").open("w") as points:
        for group, source in sources.items():
            head, name = (RULES, "") if group == "rules" else (HEAD, ":Mine")
            (folder / f"my_{group}.py").write_text(f"{head}\n{source}\n")
            points.write(f"[dlconform.{group}]\nmine = my_{group}{name}\n")


def report_of(*arguments, folder, status):
    ran = cli("run", *arguments, "--profile=quick", "--json=report.json", cwd=folder)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return files.load(folder / "report.json")


def refusal(group, source, folder):
    """The error for a wrong plugin, which must start by naming it."""
    install(folder, **{group: source})
    ran = cli("run", "numpy", *["--device=mine"][: group == "devices"], PYTHONPATH=str(folder))
    start = f"Error: the plugin 'mine' of the package my-plugins (dlconform.{group}) cannot be used"
    assert (ran.returncode, ran.stderr[: len(start)]) == (2, start), ran.stderr
    return ran.stderr
