"""The conda environment in which `make test-conda` runs the tests."""

import sys
from pathlib import Path

import pytest

CONFIG = Path(sys.prefix, "etc/condor/condor_config")


@pytest.fixture
def activated(monkeypatch):
    """Brings back the CONDOR_CONFIG of conda's activation, which the suite has cleared."""
    if CONFIG.exists():
        monkeypatch.setenv("CONDOR_CONFIG", str(CONFIG))
