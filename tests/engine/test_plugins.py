"""Another package can add a rule, a protocol and a device, and is named if it gets one wrong."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from dlconform_reports import files
from dlconform_reports.bugs import bugs
from support import ROOT, TOY, cli, run_script, shows_its_fault

RULE = "aliasing.export.always-shared"
TIRING = """
    class Tiring(np.ndarray):
        exports = 0

        def __dlpack__(self, **keywords):
            self.exports += 1
            return (np.array if self.exports > 2 else np.asarray)(self).__dlpack__(**keywords)

    def asarray(x, **keywords):
        return np.asarray(x, **keywords).view(Tiring)
"""


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The folder in which a copy of the example is installed."""
    copy = shutil.copytree(ROOT / "examples" / "house-rules", tmp_path_factory.mktemp("p") / "copy")
    options = "--no-deps", "--no-build-isolation", "--no-index", "--target", "site"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "."], cwd=copy, check=True)
    return copy / "site"


@pytest.fixture
def installed(example, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(example), prepend=os.pathsep)


def report_of(*arguments, folder, status):
    ran = cli("run", *arguments, "--profile=quick", "--json=report.json", cwd=folder)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return files.load(folder / "report.json")


def test_a_rule_is_listed_run_and_recorded_like_our_own(installed, library, tmp_path):
    assert "The third export" in cli("explain", RULE).stdout
    options = "numpy", library(TIRING), f"--rule={RULE}", "--protocol=dlpack", "--fail-on=warn"
    report = report_of(*options, folder=tmp_path, status=1)
    assert {each.producer: each.verdict for each in report.results} == {
        "numpy": "pass",
        "array-api:mine": "warn",
    }
    [(_, finding)] = report.findings()
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path))
    assert cli("expect", "report.json", "-o", "known.toml", cwd=tmp_path).returncode == 0
    report_of(*options, "--expect=known.toml", folder=tmp_path, status=0)


def test_a_protocol_gets_the_rules_that_list_none(installed, tmp_path):
    (tmp_path / "flattening.py").write_text(
        "import numpy as np\nfrom dlconform.adapter import imports\n"
        "from dlconform_frameworks import numpy\n\nclass Flattening(numpy.NumPy):\n"
        "    @imports('array-struct', 'asarray')\n    def by_struct(self, x):\n"
        "        return np.atleast_1d(np.asarray(x))\n"
    )
    globs = "*.values", "*.zero-dim", "*.mixed", "*.zero-copy", "*.flag", "*.honours-read-only"
    options = "--protocol=array-struct", *(f"--rule={glob}" for glob in globs)
    report = report_of("flattening.py", *options, folder=tmp_path, status=1)
    passed = {result.rule.split(".")[1] for result in report.select(verdict="pass")}
    assert passed == {"export", "import", "pair"}
    assert {cause.rule for cause in bugs(report)} == {"layout.import.zero-dim"}
    for _, finding in report.findings():
        assert shows_its_fault(finding, run_script(finding.repro, tmp_path))


def test_a_device_prepares_the_workers_and_is_named_in_every_result(installed, library, tmp_path):
    target = library("import os\n__version__ = os.environ['OMP_NUM_THREADS']")
    options = "--rule=layout.*.values", "--device=cpu-one-thread", "--html=site"
    report = report_of(target, *options, folder=tmp_path, status=0)
    assert report.runs[0].targets[target].version == "1"
    assert {result.device for result in report.results} == {"cpu-one-thread"}
    assert "cpu-one-thread" in (tmp_path / "site" / "index.html").read_text()


def test_workers_in_another_interpreter_need_no_plugin_installed(example, tmp_path):
    venv.create(tmp_path / "env")
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    for folder in Path(np.__file__).parent.parent.glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    # Not by PYTHONPATH, which the workers would inherit.
    code = f"import sys; sys.path.append({str(example)!r}); from dlconform.cli import main; main()"
    options = f"--rule={RULE}", "--profile=quick", "--python=env", "--json=report.json"
    subprocess.run([sys.executable, "-c", code, "run", "numpy", *options], cwd=tmp_path, check=True)
    assert files.load(tmp_path / "report.json").select(RULE, verdict="pass")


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
FOLLOWS = "mine = declared(protocols=('buffer',), follows=[Follows('odd', {})])"
DECORATOR = "@rule('layout.export.a', 'must', cases='arrays')"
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


def test_a_rule_that_cites_nothing_fails_on_its_device_and_in_its_script(tmp_path, monkeypatch):
    body = """
import os
from dlconform.expressions import lift
from dlconform.scenario.faults import Fault

@rule("layout.export.mine", "must", cases="arrays", protocols=("dlpack",))
def mine(ctx, producer, reference, case):
    "The mode is not odd."
    ctx.check("mode", lift(os).environ.get("MODE"), None, Fault("odd", "the mode is odd"))
"""
    device = BACKEND + "def prepare(*_): return DeviceSetup({'MODE': 'odd'})"
    install(tmp_path / "plugins", rules=body, devices=device)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path / "plugins"))
        report = report_of("numpy", "--rule=*.mine", "--device=mine", folder=tmp_path, status=1)
    [(_, finding)] = report.findings()
    assert (finding.verdict, finding.source) == ("fail", "A rule of the package my-plugins")
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path))

    # The entry is recorded and kept where the plugin is not installed, and is not judged there.
    assert cli("expect", "report.json", "-o", "known.toml", cwd=tmp_path).returncode == 0
    assert 'device = "mine"' in (tmp_path / "known.toml").read_text()
    options = "--rule=layout.export.values", "--protocol=dlpack", "--expect=known.toml"
    report_of("numpy", *options, folder=tmp_path, status=0)


def test_a_plugins_fault_joins_the_bug_that_it_follows_only_where_that_shows(tmp_path, monkeypatch):
    body = """
from dlconform.expressions import lift
from dlconform.scenario.faults import Fault

@rule("ownership.import.mine", "must", cases="one-tensor",
      follows=[Follows("odd", "ownership.import.releases-once", "leak")])
def mine(ctx, reference, consumer, case):
    "One is none."
    ctx.check("one", lift(int)(1), 0, Fault("odd", "one is not none"))
"""
    install(tmp_path, rules=body)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    rules = "--rule=*.mine", "--rule=ownership.import.releases-once"
    for fault, count in (("import-never-releases", 2), ("", 1)):
        options = *rules, "--protocol=dlpack", "--profile=quick", "--json=report.json"
        cli("run", TOY, *options, cwd=tmp_path, variant=fault)
        found = [each for _, each in files.load(tmp_path / "report.json").findings()]
        assert (len({f.kind for f in found}), len({f.bug for f in found})) == (count, 1)


@pytest.mark.parametrize(
    ("group", "source", "words"),
    [
        ("rules", "import missing", "No module named 'missing'"),
        ("rules", "raise SystemExit", "raises SystemExit()"),
        ("rules", "", "has no function with the decorator `@rule`"),
        ("rules", "mine = declared('layout.export.values')", "'layout.export.values' already"),
        ("rules", "mine = declared('speed.export.mine')", "the area must be one of"),
        ("rules", "mine = declared(cases='all')", "the family of cases must be one of"),
        ("rules", "mine = declared(protocols=('dlpak',))", "the protocol 'dlpak' must be one of"),
        ("rules", "mine = declared(role=Role(plainest=Tensor()))", "no `role`"),
        ("rules", "@rule('layout.pair.a', 'must', cases='arrays')\ndef a(x): 'A.'", "must take"),
        ("rules", "mine = declared('layout.import.mine')", "needs a family of Tensor cases"),
        ("rules", "mine = declared(vary={'k': 3})", "each value of `vary`"),
        ("rules", "mine = declared(needs=(lambda a: 1,))", "each of `needs`"),
        ("rules", "mine = declared('layout.export.mine', 'https://a.example')", "each source"),
        ("rules", f"{DECORATOR}\ndef a(ctx, x, y, case): 'A.'; yield", "would never run"),
        ("rules", FOLLOWS.format("'layout.export.none'"), "which is no rule"),
        ("rules", FOLLOWS.format("'layout.import.stepped'"), "which is on another side"),
        ("rules", FOLLOWS.format("'ownership.export.borrow'"), "runs on none of its protocols"),
        ("rules", FOLLOWS.format("'layout.export.mine'"), "follows from itself"),
        ("rules", FOLLOWS.format("'layout.export.values', when='ever'"), "the `when` of"),
        ("rules", "mine = declared(follows=['layout.export.values'])", "a list of `Follows`"),
        ("devices", BACKEND + "pass", "`prepare` must return a"),
        ("devices", BACKEND + "def prepare(*_): return DeviceSetup({'A': 1})", "must be strings"),
        ("protocols", "class Mine: pass", "is not a subclass of ExchangeProtocol"),
        ("protocols", "class Mine(ExchangeProtocol): name = 'mine'", "is_offered_by"),
        ("protocols", "class Mine(BufferProtocol): pass", "must be 'mine'"),
        ("protocols", RULES, "give a protocol a module with no rule"),
        ("devices", BACKEND + "kind = 'rocm'", "must be cpu or cuda"),
        ("devices", BACKEND + "simulated = True", "only the results of cuda-sim"),
    ],
)
def test_a_wrong_plugin_is_named(group, source, words, tmp_path):
    install(tmp_path, **{group: source})
    ran = cli("run", "numpy", *["--device=mine"][: group == "devices"], PYTHONPATH=str(tmp_path))
    start = f"Error: the plugin 'mine' of the package my-plugins (dlconform.{group}) cannot be used"
    assert (ran.returncode, ran.stderr[: len(start)]) == (2, start), ran.stderr
    assert words in ran.stderr


def test_a_name_that_cannot_be_typed_as_it_is_stored_is_refused(tmp_path):
    install(tmp_path, devices=BACKEND + "name = 'My_GPU'")
    points = tmp_path / "my_plugins-1.dist-info" / "entry_points.txt"
    points.write_text(points.read_text().replace("mine =", "My_GPU ="))
    ran = cli("run", "numpy", PYTHONPATH=str(tmp_path))
    assert ran.returncode == 2
    assert "'My_GPU' of the package my-plugins" in ran.stderr
    assert "only lower-case letters, digits and hyphens" in ran.stderr
