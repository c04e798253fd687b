"""Our verdicts are HTCondor's. `benchmarks/verdicts.py` runs many more seeds."""

import pytest

from support import descriptions


@pytest.mark.personal_pool(cpus=8)
@pytest.mark.parametrize("seed", range(8))
def test_a_random_description_gets_htcondors_verdict(seed, personal_pool):
    assert descriptions.disagreements(personal_pool, seed, "job") == []
