"""Holding `workfiles/` and the check against HTCondor's own tools, on the files of `grammar`."""

import collections
import contextlib
import json
import os
import random
import re
import subprocess
import tempfile
from pathlib import Path

from personalpool.control.snapshot import observe
from personalpool.sites.check import checking
from personalpool.sites.check.dry_jobs import Why
from personalpool.sites.check.ignoring import Ignored
from personalpool.store.layout import Layout
from personalpool.workfiles.submit import QUEUE

from support import PATIENCE, eventually, grammar

_JOB = "executable = /bin/true\nqueue\n"
_BESIDE = {
    **dict.fromkeys(("a.sub", "a b.sub", "d/a.sub"), _JOB),
    **dict.fromkeys(("data.csv", "d/data.csv"), "1,2\n"),
    "inner.dag": "JOB A a.sub\n",
}
_INCIDENTAL = {"clusterid", "procid", "qdate", "enteredcurrentstatus", "jobsubmitfile"}
# HTCondor's daemons refuse to run as root without an account of their own.
_NOT_AS_ROOT = ["unshare", "--map-user=1", "--map-group=1"] if os.geteuid() == 0 else []
_RULES_OF_DAG_SYNTAX = {"invalid-dag", "dag-cycle", "command-for-special-node"}
_DAGMAN_SETTINGS = {
    "_CONDOR_DAGMAN_LOG": "dagman.out",
    "_CONDOR_DAGMAN_USE_JOIN_NODES": "false",
    "_CONDOR_DAGMAN_STARTUP_CYCLE_DETECT": "true",
}


class DisagreementError(AssertionError):
    pass


def agree(what, ours, theirs):
    if ours == theirs:
        return
    if isinstance(ours, dict):
        differing = [key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key)]
        ours, theirs = ({key: side.get(key) for key in differing} for side in (ours, theirs))
    raise DisagreementError(f"{what}: we have {ours!r}, and HTCondor has {theirs!r}")


class Comparison:
    """`pool` has a site's config. Only `real_run` needs it to be running."""

    def __init__(self, pool):
        self._pool, self._site = pool, checking.site_of(pool)
        self._tools = observe(Layout(pool.local_dir)).tools
        self.counts = collections.Counter()

    def run(self, kind, seed):
        """`kind` names one of the methods below. Raises `DisagreementError`."""
        with tempfile.TemporaryDirectory() as folder, _inside(folder):
            getattr(self, kind)(random.Random(f"{kind} {seed}"))

    def submit_file(self, rng):
        subject, rules = self._check(self._write(rng, grammar.submit_file(rng), mutate=True))
        [batch] = subject.batches
        done, ads = self._condor_submit("job.sub")
        self.counts[f"submit files that condor_submit {_verb(not done.returncode)}"] += 1
        if done.returncode:
            # An executable outside the work's directory may be at the site, and is set aside.
            is_set_aside = batch.lacks_its_executable and "input-at-the-site" in self._set_aside
            agree(f"A finding for {done.stderr!r}", bool(rules) or is_set_aside, True)
            return
        # After a queue statement that has no items, the check looks for further faults.
        first = [each.detail for each in batch.refusals[:1] if each.why is not Why.NO_JOBS]
        if first and "line break" in first[0]:  # a dry run has no schedd to refuse it
            return
        agree("Refusals", first, [])
        if "file-encoding" in rules:
            return  # HTCondor garbles a line with a bare CR
        if batch.refusals:
            is_zero = any(queue.value == "0" for queue in batch.source.queues)
            agree("The number of jobs", int(is_zero), len(ads))  # a dry run makes one for `queue 0`
        elif batch.source.queues:
            _agree_on_ads("job.sub", batch.jobs, ads)
        _agree_on_statements(batch.source, done.stdout)

    def dag(self, rng):
        file = self._write(rng, grammar.dag(rng), mutate=True)
        subject, rules = self._check(file)
        is_taken = not self._run("condor_dag_checker", file).returncode
        self.counts[f"DAGs that condor_dag_checker {_verb(is_taken)}"] += 1
        if ("invalid-dag" in rules) if is_taken else not rules:
            # The two read an INCLUDE at different times.
            self.counts["DAGs on which DAGMan had to overrule condor_dag_checker"] += 1
            self._compare_with_dagman(file, subject, rules)

    def dag_with_dagman(self, rng):
        file = self._write(rng, grammar.dag(rng), mutate=True)
        self._compare_with_dagman(file, *self._check(file))

    def _compare_with_dagman(self, file, subject, rules):
        arguments = ["-f", "-p", "0", "-l", ".", "-Lockfile", "lock", "-AllowVersionMismatch"]
        arguments += ["-Dag", file, "-Dot", "-Debug", "7"]
        done = self._run("condor_dagman", *arguments, env=_DAGMAN_SETTINGS, before=_NOT_AS_ROOT)
        log = Path("dagman.out").read_text(errors="replace")
        self.counts[f"DAGs that DAGMan {_verb(not done.returncode)}"] += 1
        if done.returncode:
            errors = re.findall(r"(?i)(?:ERROR|WARNING): (?!Queue manager|can't find addr).*", log)
            agree(f"A finding for {errors}", bool(rules), True)
            return
        if "file-encoding" in rules:
            return
        if "invalid-dag" in rules and self._run("condor_submit_dag", "-no_submit", file).returncode:
            return  # it reads ENV and CONFIG, which DAGMan passes over
        reasons = [problem.reason for problem in subject.syntax_problems]
        agree(f"Rules that refuse it {reasons}", rules & _RULES_OF_DAG_SYNTAX, set())
        for dot in Path().glob("graph.dot*"):
            _agree_on_the_graph(subject.work.dags[0], dot.read_text(), log)

    def similar_nodes(self, rng):
        subject, _ = self._check(self._write(rng, grammar.similar_nodes(rng)))
        for batch in subject.batches:
            self.counts["nodes whose ads were made together"] += len(batch.submissions[1:])
            for submission in batch.submissions:
                arguments = [f"JOB={submission.name}", f"DAG_NODE_NAME={submission.name}"]
                arguments.append("DAGManJobId=1")
                for name, (value, is_appended, _) in submission.variables.items():
                    arguments += ["-append"] * is_appended + [f"{name}={_untrimmed(value)}"]
                done, ads = self._condor_submit(
                    submission.source.name, arguments, submission.number
                )
                agree(f"Refusal of {submission.label}", bool(batch.refusals), bool(done.returncode))
                if not done.returncode:
                    jobs = [job for job in batch.jobs if job.submission is submission]
                    _agree_on_ads(submission.label, jobs, ads)
                self.counts["nodes compared with condor_submit on each alone"] += 1

    def real_run(self, rng):
        """DAGMan submits the nodes, whose jobs are on hold."""
        files = grammar.similar_nodes(rng)
        files = {name: text.replace("$(Cluster)", "") for name, text in files.items()}  # not known
        subject, _ = self._check(self._write(rng, files))
        if any(batch.refusals for batch in subject.batches):
            return
        ours = sorted((job.submission.name, job.text("args")) for job in subject.jobs)

        def queued():
            text = self._run("condor_q", "-json", "-attributes", "DAGNodeName,Args").stdout
            ads = [ad for ad in json.loads(text or "[]") if "DAGNodeName" in ad]
            return sorted((ad["DAGNodeName"], ad.get("Args", "")) for ad in ads)

        self._run("condor_submit_dag", "work.dag").check_returncode()
        try:
            eventually(lambda: len(queued()) >= len(ours))
            agree("The nodes' arguments", collections.Counter(ours), collections.Counter(queued()))
        finally:
            self._run("condor_rm", "-all")
            eventually(lambda: not self._run("condor_q", "-af", "ClusterId").stdout)
        self.counts["nodes that DAGMan really submitted"] += len(subject.work.submissions)

    def _write(self, rng, files, mutate=False):
        """Returns the name of the main file."""
        if mutate and rng.random() < 0.5:
            files = grammar.mutated(rng, files)
        self.files = files
        os.mkdir("d")
        for name, text in (_BESIDE | files).items():
            Path(name).write_bytes(text.encode())
        self.counts["files"] += len(files)
        return next(iter(files))

    def _check(self, file):
        """Also returns the rules that keep the work from passing."""
        work = checking.read_work(file, None, None, {})
        subject = checking.ask_htcondor(self._pool, self._site, work, None)
        notes = checking.judge(subject, Ignored((), work)).notes
        self._set_aside = {finding.rule for finding in notes.rehearsal_blockers.merged()}
        return subject, {finding.rule for finding in notes.findings.merged()}

    def _run(self, tool, *arguments, env=None, before=()):
        return subprocess.run(
            [*before, self._tools.runtime.program(tool), *arguments],
            env=self._tools.own_env() | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=PATIENCE,
            check=False,
        )

    def _condor_submit(self, file, arguments=(), cluster=1):
        """Also returns each job's whole ad."""
        ads_file = Path("..", f"{Path.cwd().name}.ads")  # where no `queue matching` finds it
        ads_file.write_text("")
        flags = ["-disable", f"-dry-run:hash,cluster={cluster}", ads_file]
        env = {"_CONDOR_SUBMIT_PREVENT_MULTI_QUEUE": "false"}
        done = self._run("condor_submit", *flags, *arguments, "-file", file, env=env)
        ads = [
            {name.lower(): value for name, value in re.findall(r"(?m)^([^=\n]+)=(.+)", text)}
            for text in ads_file.read_text(errors="surrogateescape").split("\n\n")
            if text.strip()
        ]
        ads_file.unlink()
        return done, [ads[0] | ad for ad in ads]


@contextlib.contextmanager
def _inside(folder):
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def _untrimmed(value):
    """condor_submit would drop the blanks at its ends, which DAGMan keeps."""
    return value if value == value.strip() else f"$(nothing){value}$(nothing)"


def _verb(is_taken):
    return "takes" if is_taken else "refuses"


def _agree_on_ads(label, jobs, ads):
    def lasting(ad):
        return {name: value for name, value in ad.items() if name not in _INCIDENTAL}

    agree(f"The number of jobs of {label}", len(jobs), len(ads))
    for job, ad in zip(jobs, ads, strict=True):
        agree(f"Job {job.process} of {label}", lasting(job.shared | job.own), lasting(ad))


def _agree_on_statements(source, shown):
    """condor_submit shows each queue statement, and its macros when the jobs are made."""
    queues = re.findall(r"(?mi)^Specified: queue[ \t\f]*(.*?)[ \t\f]*$", shown)
    agree(
        "The queue statements",
        [each.value.split() for each in source.queues],
        [each.split() for each in queues],
    )
    tables = re.findall(r"(?s)submit hash at queue begin -----(.*?)\n-----", shown)
    if len(queues) != 1 or not tables or any(not each.name for each in source.statements):
        return  # what an `if` or an include sets is for HTCondor to say
    pairs = re.findall(r"(?s)\n  (\S+) = (.*?)(?=\n  \S+ = |\Z)", tables[0])
    theirs = {name.lower(): value for name, value in pairs if not name.startswith("FACTORY.")}
    ours = {}
    for statement in source.statements:
        if statement.name == QUEUE:
            ours |= dict.fromkeys(map(str.lower, statement.variables or ["Item"]), "")
            break
        name = re.sub(r"^\+", "my.", statement.name.lower())
        own = re.compile(rf"\$\({re.escape(name)}\)", re.IGNORECASE)
        ours[name] = own.sub(ours.get(name, "").replace("\\", "\\\\"), statement.value)
    agree("The macros", ours, theirs)


def _agree_on_the_graph(dag, dot, log):
    # The DOT file has no SERVICE node, and the log names a splice's nodes without the splice.
    nodes = [node for node in dag.nodes if node.kind != "SERVICE"]
    theirs = re.findall(r'(?m)^    "(.*)" \[shape', dot)
    agree("The nodes", sorted(node.name for node in nodes), sorted(theirs))
    edges = {(parent.name, node.name) for node in nodes for parent in node.parents}
    agree("The edges", edges, set(re.findall(r'(?m)^    "(.*)" -> "(.*)";', dot)))
    given = {
        (node.statement.name, name, value)
        for node in dag.nodes
        for name, (value, *_) in node.variables.items()
    }
    added = [(node, *pair) for *pair, node in re.findall(r"Adding (\S+?)='(.*)' to (.*)", log)]
    if len({node.statement.name for node in dag.nodes}) == len(dag.nodes):
        last = {(node, name): value for node, name, value in added}
        agree("The variables", {(node, name): value for node, name, value in given}, last)
    else:
        agree("Variables that DAGMan does not set", given - set(added), set())
        agree("The variables", {each[:2] for each in given}, {each[:2] for each in added})
