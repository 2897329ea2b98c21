"""Another package can add a protocol, and is named if it gets one wrong."""

import pytest

from dlconform_reports.bugs import bugs
from plugin_packages import RULES, refusal, report_of
from support import run_script, shows_its_fault


def test_a_protocol_gets_the_rules_that_list_none(installed_plugin, tmp_path):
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


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("class Mine: pass", "is not a subclass of ExchangeProtocol"),
        ("class Mine(ExchangeProtocol): name = 'mine'", "is_offered_by"),
        ("class Mine(BufferProtocol): pass", "must be 'mine'"),
        (RULES, "give a protocol a module with no rule"),
    ],
)
def test_a_wrong_protocol_is_refused_with_the_name_of_its_plugin(source, words, tmp_path):
    assert words in refusal("protocols", source, tmp_path)
