"""A few of the cases of benchmarks/differential.py."""

import pytest

from support.differential import Comparison


@pytest.mark.parametrize(
    ("kind", "seeds"), [("submit_file", 12), ("similar_nodes", 4), ("dag_with_dagman", 12)]
)
def test_random_files_are_read_as_htcondor_reads_them(kind, seeds, new_pool, cached_runtimes):
    # Only HTCondor 25 has condor_dag_checker.
    pool = new_pool(profile="site", runtime=cached_runtimes["25"].root)
    comparison = Comparison(pool.initialize())
    for seed in range(seeds):
        comparison.run(kind, seed)
    assert comparison.counts["files"] >= seeds
