"""A sample of a DAG runs the nodes that it names, in their order, and nothing else."""

import os
import random
from pathlib import Path

import pytest

from personalpool import rehearse
from personalpool.sites.check import work as works
from personalpool.sites.rehearse.dag_sample import DagSample
from personalpool.spec.pool_spec import PoolSpec

from support import PATIENCE, write


def sample_of(dag, count):
    write("job.sub", "executable = /bin/true\nqueue\n")
    work = works.read(Path(write("top.dag", dag)), {}, None, PoolSpec())
    sample = DagSample(work, work.submissions, count, {})
    return sample, [each.name for each in work.submissions if sample.runs(each.node)]


def derived(sample, name="top.dag"):
    """The lines of that file in the smaller DAG, or None if it stays as it is."""
    for file in sample.derived_files():
        if file.path.name == name:
            text = file.original.replaced(dict.fromkeys(file.dropped, ""))
            return [*filter(None, text.splitlines()), *file.added[1:]]
    return None


def jobs(names):
    return "".join(f"JOB {name} job.sub\n" for name in names)


def order_of(dag):
    """Each node that is submitted, with those that have ended before DAGMan starts it."""
    work = works.read(Path(write("order.dag", dag)), {}, None, PoolSpec())

    def awaited(node):
        parents = {each for each in node.parents if not each.is_done}
        return parents.union(*map(awaited, parents))

    return {each.name: {node.name for node in awaited(each.node)} for each in work.submissions}


@pytest.mark.parametrize("seed", range(20))
def test_the_nodes_that_run_keep_their_order_and_gain_none(seed):
    rng = random.Random(seed)
    names = rng.sample("abcdefghij", 10)
    edges = (sorted(rng.sample(range(10), 2)) for _ in range(14))
    dag = jobs(sorted(names)) + f"DONE {rng.choice(names)}\n"
    dag += "".join(f"PARENT {names[first]} CHILD {names[second]}\n" for first, second in edges)
    sample, running = sample_of(dag, 4)
    whole = order_of(dag)
    expected = {name: whole[name] & set(running) for name in running}
    assert order_of("\n".join(derived(sample))) == expected


def test_a_weak_edge_stays_weak():
    sample, _ = sample_of(jobs("abc") + "WEAK PARENT a CHILD b\nPARENT b CHILD c\n", 2)
    assert derived(sample) == ["JOB a job.sub", "JOB c job.sub", "WEAK PARENT a CHILD c"]


def test_a_noop_runs_only_for_its_scripts():
    dag = jobs("ab") + "JOB wait job.sub NOOP\nJOB prepare job.sub NOOP\nSCRIPT PRE prepare p.sh\n"
    assert derived(sample_of(dag, 1)[0]) == [
        "JOB a job.sub",
        "JOB prepare job.sub NOOP",
        "SCRIPT PRE prepare p.sh",
    ]


def test_only_the_statements_about_nodes_that_run_are_kept():
    write("x.dag", "JOB a {\nexecutable = /bin/true\n} DIR .\nRETRY ALL_NODES 2\nMAXJOBS +big 1\n")
    sample, _ = sample_of("SPLICE S x.dag\nSPLICE T x.dag\nCONNECT S T\n", 1)
    assert derived(sample) == ["SPLICE S x.dag", "SPLICE T x.dag"]
    assert derived(sample, "x.dag.sample0-0") == Path("x.dag").read_text().splitlines()
    assert derived(sample, "x.dag.sample0-1") == ["MAXJOBS +big 1"]


def test_a_sub_dag_with_no_node_in_the_sample_is_not_started():
    for name in "xyz":
        write(f"{name}.dag", jobs("ab") + "FINAL f job.sub\n")
    sample, running = sample_of("".join(f"SUBDAG EXTERNAL {n} {n}.dag\n" for n in "xyz"), 2)
    assert running == ["x/a", "x/f", "z/b", "z/f"]
    assert derived(sample) == ["SUBDAG EXTERNAL x x.dag", "SUBDAG EXTERNAL z z.dag"]
    assert derived(sample, "x.dag") == ["JOB a job.sub", "FINAL f job.sub"]
    assert derived(sample, "y.dag") is None


def test_a_file_that_is_a_sub_dag_twice_runs_the_same_nodes_both_times():
    write("x.dag", jobs("abc"))
    sample, running = sample_of("SUBDAG EXTERNAL one x.dag\nSUBDAG EXTERNAL two x.dag\n", 2)
    assert running == ["one/a", "one/c", "two/a", "two/c"]
    assert derived(sample, "x.dag") == ["JOB a job.sub", "JOB c job.sub"]


def test_a_node_whose_file_is_made_later_runs():
    sample, _ = sample_of(jobs("ab") + "SUBDAG EXTERNAL late late.dag\nPARENT b CHILD late\n", 1)
    assert derived(sample) == ["JOB a job.sub", "SUBDAG EXTERNAL late late.dag"]


def test_a_sample_of_a_pipeline_has_nodes_whose_inputs_it_makes():
    lines = "transfer_input_files = $(from)\ntransfer_output_files = $(JOB)"
    write("job.sub", f"executable = /bin/cp\narguments = $(from) $(JOB)\n{lines}\nqueue\n")
    write("n0", "data")
    nodes = "".join(f'JOB n{n} job.sub\nVARS n{n} from="n{n - 1}"\n' for n in range(1, 9))
    edges = "".join(f"PARENT n{n} CHILD n{n + 1}\n" for n in range(1, 8))
    report = rehearse(write("top.dag", nodes + edges), sample=2, clock=20, timeout=PATIENCE)
    assert report.findings == []
    assert sorted(os.listdir(report.out)) == ["n1", "n2"]


def test_dagman_runs_the_sample_of_splices_and_includes_in_order():
    write("job.sh", '#!/bin/sh\necho "$1" >> order\n')
    write("job.sub", "universe = local\nexecutable = job.sh\narguments = $(JOB)\nqueue\n")
    write("slow.sh", "#!/bin/sh\nsleep 1\n")
    for script in ("job.sh", "slow.sh"):
        Path(script).chmod(0o755)
    edges = "".join(f"PARENT n{n} CHILD n{n + 1}\n" for n in range(99))
    write("chain.dag", jobs(f"n{n}" for n in range(100)) + edges)
    write("part.dag", "INCLUDE chain.dag\nSCRIPT POST n50 /bin/false\nSCRIPT PRE n0 slow.sh\n")
    splices = "".join(f"SPLICE {name} part.dag\n" for name in "SMT")
    write("top.dag", splices + "PARENT S CHILD M\nPARENT M CHILD T\nFINAL end job.sub\n")
    report = rehearse("top.dag", sample=2, timeout=PATIENCE)
    assert report.findings == []
    assert Path(report.out, "order").read_text().split() == ["S+n0", "T+n99", "end"]
    assert (os.listdir(report.out), report.would_change) == (["order"], {})
    assert report.counts == {"jobs": 301, "succeeded": 3, "failed": 0, "not_run": 298}
    assert "The scripts that only nodes outside the sample have: /bin/false." in report.unchecked
