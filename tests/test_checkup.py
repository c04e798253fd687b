import os

import pytest

from personalpool import checkup
from personalpool.htcondor import bindings
from personalpool.store.layout import Layout

from support import write


@pytest.mark.parametrize("version", ["23.0.1", "24.0.10"])
def test_the_advice_on_old_bindings_keeps_import_htcondor(version, monkeypatch, tmp_path):
    monkeypatch.setattr(bindings, "installed_version", lambda: version)
    findings = (finding for _, finding in checkup.run(Layout(tmp_path / "pool"), None))
    advice = next(finding.remedy for finding in findings if "pip install" in finding.remedy)
    assert "'htcondor==24.12.*'" in advice


def test_client_tools_that_cannot_use_the_pool_are_named(cli, personal_pool, monkeypatch):
    tool = write("other/condor_q", "#!/bin/sh\necho no common method >&2; exit 1\n")
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    findings = cli.json("doctor", "-d", personal_pool.local_dir)
    [named] = [each for each in findings if str(tool.parent) in each["what"]]
    assert named["level"] == "warning"
    assert "no common method" in named["what"]
