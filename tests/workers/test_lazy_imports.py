"""What a route imports at its first use is imported once, unless forks could not bear that."""

import pytest

from dlconform_reports.model import Verdict
from support import examine

ADAPTER = """
import numpy as np

from dlconform.adapter import Adapter, imports


class Lazy(Adapter):
    library = np

    def make(self, values):
        return values

    def read(self, x):
        return np.array(x)

    @imports("dlpack", "compiled")
    def compiled(self, x):
        import heavy

        return np.from_dlpack(x)
"""
THREAD = "import _thread, time; _thread.start_new_thread(time.sleep, (99,))"


@pytest.mark.parametrize(("extra", "is_ahead"), [("", True), (THREAD, False)])
def test_a_lazy_import_is_made_in_the_template(extra, is_ahead, tmp_path, monkeypatch):
    (package := tmp_path / "heavy").mkdir()
    for part in range(120):
        (package / f"part{part}.py").touch()
    lines = [f"from heavy import part{part}" for part in range(120)]
    lines += [f"with open({str(log := tmp_path / 'log')!r}, 'a') as log: log.write('x')", extra]
    (package / "__init__.py").write_text("\n".join(lines))
    (adapter := tmp_path / "lazy.py").write_text(ADAPTER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    report = examine("", "layout.import.zero-dim", targets=[str(adapter)], protocols=["dlpack"])
    assert [result.verdict for result in report.results] == [Verdict.PASS]
    # The check-up imports it, then the fork that tries it, and then every worker or none.
    assert (len(log.read_text()) == 2) == is_ahead
