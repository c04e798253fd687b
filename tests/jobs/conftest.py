import pytest

from personalpool import PersonalPool


@pytest.fixture(scope="module")
def module_pool():
    with PersonalPool.temporary(cpus=2, use_config=False) as pool:
        yield pool
