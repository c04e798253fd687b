"""Random DAGs, and a comparison of each node's state with DAGMan's NODE_STATUS_FILE.

The product never reads that file, so it is an independent answer.
"""

import collections
import random
import re
from pathlib import Path

from personalpool.jobs import result
from personalpool.jobs.explain import dag_log
from personalpool.jobs.explain.dag_state import DagState
from personalpool.jobs.explain.node_log import NodeState
from personalpool.store.layout import Layout

# Its first argument has an exit status for each try, and its second is the number of this try.
STEP = """#!/bin/sh
[ -e fixed ] && [ "$3" = fixable ] && exit 0
statuses=$1; tries=$2
while [ "$tries" -gt 0 ]; do statuses=${statuses#?}; tries=$((tries - 1)); done
case $statuses in k*) kill -9 $$;; d*) mkdir "deferred-$4" 2>&- && exit 4; exit 0;; esac
exit "${statuses%"${statuses#?}"}"
"""
STATUS = re.compile(
    r'Node = "(.*)";\n.*"STATUS_(\w+)".*\n *StatusDetails = "(.*)";\n *RetryCount = (\d+)'
)
THEIRS = {
    NodeState.SUCCEEDED: {"DONE"},
    NodeState.DONE_EARLIER: {"DONE"},
    NodeState.FAILED: {"ERROR"},
    # A second abort, before the FINAL node has run, leaves the file as it was.
    NodeState.STOPPED: {"ERROR", "SUBMITTED", "PRERUN", "POSTRUN"},
    NodeState.BLOCKED: {"FUTILE"},
    NodeState.NOT_RUN: {"NOT_READY", "READY"},
}


class RandomDag:
    def __init__(self, seed, folder):
        self.seed, self.folder, self.random = seed, Path(folder, f"dag-{seed}"), random.Random(seed)
        self.folder.mkdir()
        (self.folder / "step").write_text(STEP)
        (self.folder / "step").chmod(0o755)
        self.unless_exit, self.may_abort = set(), self.chance(0.25)
        self.done = set()  # by the last run
        self.write("top", depth=0, is_a_splice=False)

    def chance(self, probability):
        return self.random.random() < probability

    def behaviour(self, failures="1112k"):
        """The arguments of `step`, around the number of the try."""
        is_bad = self.chance(0.3)
        statuses = "".join(self.random.choice(failures + "00") if is_bad else "0" for _ in range(3))
        return statuses, self.random.choice(["fixable", "fixable", "lasting"])

    def write(self, name, depth, is_a_splice):
        lines, names = [], []
        for number in range(self.random.randint(1, 2) if depth else self.random.randint(2, 5)):
            node = f"{name}_{number}"
            if depth < 2 and self.chance(0.12):
                self.write(node, depth + 1, is_a_splice=True)
                lines.append(f"SPLICE {node} {node}.dag")
            elif depth < 2 and self.chance(0.08):
                self.write(node, depth + 1, is_a_splice=False)
                lines += [f"SUBDAG EXTERNAL {node} {node}.dag", *self.extras(node)]
            else:
                lines += [self.job("JOB", node), *self.extras(node)]
            if parents := [each for each in names if self.chance(0.4)]:
                lines.append(f"PARENT {' '.join(parents)} CHILD {node}")
            names.append(node)
        if len(names) > 3 and self.chance(0.3):  # for which DAGMan makes a join node
            lines.append(f"PARENT {' '.join(names[:2])} CHILD {' '.join(names[2:])}")
        if not is_a_splice:
            lines += [self.job("FINAL", f"{name}_final")] if self.chance(0.15) else []
            lines.append(f"NODE_STATUS_FILE {name}.dag.status 0 ALWAYS-UPDATE")
        (self.folder / f"{name}.dag").write_text("\n".join(lines) + "\n")

    def job(self, command, node):
        statuses, fate = self.behaviour()
        universe = "vanilla" if self.chance(0.1) else "scheduler"  # which costs no shadow
        (self.folder / f"{node}.sub").write_text(
            f"universe = {universe}\nexecutable = step\narguments = {statuses} $(RETRY) {fate}\n"
            + ("request_memory = = 1\n" if self.chance(0.02) else "")
            + f"queue {2 if self.chance(0.1) else 1}\n"
        )
        is_noop = command == "JOB" and self.chance(0.08)
        return f"{command} {node} {node}.sub{' NOOP' if is_noop else ''}"

    def extras(self, node):
        for when in ("PRE", "POST"):
            if self.chance(0.25):
                statuses, fate = self.behaviour("1123kd")
                yield f"SCRIPT DEFER 4 1 {when} {node} step {statuses} $RETRY {fate} {node}{when}"
                if when == "PRE" and self.chance(0.5):
                    yield f"PRE_SKIP {node} 3"
        if self.chance(0.4):
            unless = " UNLESS-EXIT 2" if self.chance(0.3) else ""
            self.unless_exit |= {node} if unless else set()
            yield f"RETRY {node} {self.random.randint(1, 2)}{unless}"
        if self.may_abort and self.chance(0.6):
            yield f"ABORT-DAG-ON {node} 1 RETURN {self.random.choice([0, 1, 1])}"

    def submit(self, pool):
        for stale in self.folder.glob("*.status"):
            stale.unlink()
        command = ["condor_submit_dag", "-update_submit", "top.dag"]
        pool.run_command(command, cwd=self.folder, check=True)

    def disagreements(self, dag, counts):
        """Between one DAGMan's status file and our `DagState` of its run."""
        text = Path(str(dag.log).replace(".dagman.out", ".status")).read_text()
        theirs = {name: rest for name, *rest in STATUS.findall(text) if "_condor_join" not in name}
        if theirs.keys() != dag.nodes.keys():
            yield f"the nodes are {sorted(theirs)}, not {sorted(dag.nodes)}"
            return
        # DAGMan leaves the descendants of some failures merely not ready, though they never run.
        failed = dag.named(NodeState.FAILED)
        plain = [name for name in failed if name.rpartition("+")[2] not in self.unless_exit]
        surely_futile = [] if dag.run.was_aborted or dag.run.was_removed else dag.blocked_by(plain)
        # DAGMan counts all retries as used up for a node that it could not submit.
        refused = re.findall(r"Shortcutting node (\S+)", dag.run.text)
        is_top = dag.log.name.startswith("top.dag")
        for name, (status, details, retries) in theirs.items():
            node = dag.nodes[name]
            counts[f"nodes {node.state.value}"] += 1
            allowed = set(THEIRS.get(node.state, ()))
            if node.state is NodeState.BLOCKED and name not in surely_futile:
                allowed.add("NOT_READY")
            if status not in allowed:
                yield f"{name} is {status} ({details}), not {node.state.value}"
            elif is_top and (node.state is NodeState.DONE_EARLIER) != (name in self.done):
                yield f"{name} is {node.state.value}, and earlier runs did {sorted(self.done)}"
            elif node.tries and len(node.tries) != int(retries) + 1 and name not in refused:
                yield f"{name} had {retries} retries, not {len(node.tries) - 1}"
        if is_top:  # A FINAL node runs each time.
            self.done = {name for name in theirs if theirs[name][0] == "DONE"} - {"top_final"}


def compare(pool, seeds, folder, timeout, counts=None):
    """Run the DAGs side by side, and again those that left a rescue file. Returns what differs."""
    counts = collections.Counter() if counts is None else counts
    dags, found = [RandomDag(seed, Path(folder).absolute()) for seed in seeds], []
    counts["DAGs"] += len(dags)
    for run in ("first run", "rescue run"):
        if not dags:
            break
        scope = pool.jobs()
        earlier = {job.id for job in scope.info()}
        for dag in dags:
            dag.submit(pool)
        results = [each for each in scope.wait(timeout) if each.id not in earlier]
        by_folder = {dag.folder: dag for dag in dags}
        for state in _latest_runs(pool, results):
            counts["runs of DAGMan"] += 1
            dag = by_folder[state.log.parent]
            differences = dag.disagreements(state, counts)
            found += [f"seed {dag.seed}, {run}, {state.log.name}: {text}" for text in differences]
        dags = [dag for dag in dags if (dag.folder / "top.dag.rescue001").exists()]
        counts["rescue runs"] += len(dags) if run == "first run" else 0
        for dag in dags:
            (dag.folder / "fixed").touch()
    return found


def _latest_runs(pool, results):
    """A status file tells only of a sub-DAG's last try, and only if that got to write it."""
    ads = [result.artifacts(each).ad.values() for each in results]
    for log, ad in {dag_log.path_of(ad): ad for ad in ads}.items():
        if log:
            state = DagState(Layout(pool.spool_dir.parent), ad, log, has_ended=True)
            if not ad.text("DAGNodeName") or "EXITING WITH" in state.run.text:
                yield state
