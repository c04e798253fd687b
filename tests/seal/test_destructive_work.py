"""A few seeds of `benchmarks/seal.py`."""

import pytest

from support import destruction
from support.kernels import as_in_docker


@pytest.mark.parametrize("seed", [0, 2, 3, 29])
def test_no_real_file_changes_and_no_server_is_reached(seed, tmp_path):
    assert destruction.problems(seed, tmp_path, as_in_docker if seed % 2 else list) == []
