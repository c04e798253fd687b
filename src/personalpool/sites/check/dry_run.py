"""Getting the ads of the work's jobs from `condor_submit -dry-run`, which queues nothing."""

from __future__ import annotations

import dataclasses
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from personalpool.htcondor.tools import Tools
from personalpool.jobs.submit import repair
from personalpool.sites.check import adapting, paths
from personalpool.sites.check.work import Submission, Work
from personalpool.sites.findings import Finding, as_a_lack
from personalpool.sites.places import at_line, in_file
from personalpool.spec.names import did_you_mean
from personalpool.spec.pool_spec import PoolSpec
from personalpool.system import processes
from personalpool.workfiles.submit import QUEUE, Statement, SubmitFile, canonical
from personalpool.workfiles.text import save

MOST_JOBS = 100_000
UNKNOWN_ITEM = "PersonalPoolUnknown"  # where the list of items cannot be had
_MOST_ERRORS, _MOST_SUSPECTS = 10, 60
_SECONDS = 120
_BETWEEN = "\u241f"  # the fields that each job's ad is made to show
_ANY_QUEUES = {"_CONDOR_SUBMIT_PREVENT_MULTI_QUEUE": "false"}  # each release has its own words
_NUMBERS = ("Process", "Step", "Row")
_OF_DAGMAN = {"RETRY": "0", "MAX_RETRIES": "0", "DAG_STATUS": "0", "FAILED_COUNT": "0"}
_NOISE = re.compile(r"Dry-Run job\(s\)\.*|ERROR:?\s*|on Line \d+ of [^:]*:|Submit:-?\d+:")
_COMMAND_NOT_STARTED = "not a valid command"  # condor_submit's words
_UNIVERSES = ("vanilla", "container", "docker", "local", "scheduler", "parallel", "java", "grid")


@dataclass(slots=True)
class DryJob:
    """A job's attributes as text, by their names in lower case."""

    node: Submission
    shared: dict[str, str]  # its cluster's
    own: dict[str, str]
    queue: int  # which of the file's queue statements made it
    macros: dict[str, str]  # its numbers and its item

    def raw(self, name: str) -> str:
        return self.own.get(name) or self.shared.get(name, "")

    def text(self, name: str) -> str:
        value = self.raw(name)
        return value[1:-1].replace('\\"', '"') if value.startswith('"') else ""

    @property
    def label(self) -> str:
        arguments = self.text("arguments") or self.text("args")
        return job_label(self.node.name, self.macros.get("Process", "0"), arguments)


def job_label(node: str, process: object, arguments: str) -> str:
    name = f"node {node}" if node else f"job {process}"
    return f"{name} ({arguments[:120]})" if arguments else name


@dataclass
class Batch:
    """The nodes that share a description, and what condor_submit makes of it."""

    source: SubmitFile
    nodes: list[Submission]
    jobs: list[DryJob] = field(default_factory=list)
    errors: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)  # the keys of statements that were at fault
    is_cut_short: bool = False


def batches(
    work: Work, tools: Tools, spec: PoolSpec, scratch: Path, command_wrapper: tuple[str, ...] | None
) -> list[Batch]:
    """With no `command_wrapper`, not even an empty one, no command of a submit file's can run."""
    no_commands = tuple(processes.python_command("personalpool.seal.no_commands"))
    wrapper = no_commands if command_wrapper is None else command_wrapper
    groups: dict[object, Batch] = {}
    for node in work.submissions:
        queues = node.source.queues
        can_share = not queues or (len(queues) == 1 and queues[0].value in ("", "1"))
        own = (
            tuple((name, it.is_appended) for name, it in node.variables.items())
            if can_share
            else node
        )
        key = (id(node.source), node.folder, node.comes_later, own)
        groups.setdefault(key, Batch(node.source, [])).nodes.append(node)

    def run(batch: Batch) -> Batch:
        own = (
            dataclasses.replace(tools, wrapper=wrapper) if batch.source.may_run_commands else tools
        )
        folder = Path(tempfile.mkdtemp(dir=scratch))
        return _DryRun(batch, work, own, spec, folder, command_wrapper is not None).run()

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(run, groups.values()))


@dataclass
class _DryRun:
    """condor_submit stops at its first error, so it is run again without the line at fault."""

    batch: Batch
    work: Work
    tools: Tools
    spec: PoolSpec
    scratch: Path
    runs_commands: bool
    _count: int = 0  # of the last try's jobs

    def run(self) -> Batch:
        batch, changes = self.batch, adapting.changes(self.batch.source, self.spec)
        if not batch.nodes[0].folder.is_dir():
            return batch
        culprit: Statement | None
        for _ in range(_MOST_ERRORS):
            error, batch.warnings = self._try(changes)
            batch.is_cut_short = "-maxjobs" in error or "maximum number of jobs" in error
            if not error or batch.is_cut_short:
                if (
                    self._count
                    or batch.is_cut_short
                    or not batch.source.queues
                    or "queue" in batch.left_out
                ):
                    batch.jobs = list(self._jobs())
                    break
                finding, culprit = self._no_job(), batch.source.queues[-1]
            elif _COMMAND_NOT_STARTED in error and not self.runs_commands:
                finding, culprit = self._command_not_run(error, changes)
            elif re.search("no 'executable'", error, re.IGNORECASE):
                batch.errors.append(self._no_executable())
                batch.left_out.add("executable")
                continue
            else:
                finding = self._finding(error, culprit := self._culprit(error, changes))
            batch.errors.append(finding)
            if not culprit or changes.get(culprit) == _instead_of(culprit):
                break
            changes[culprit] = _instead_of(culprit)
            batch.left_out.add(culprit.key)
        return batch

    def _try(self, changes: dict[Statement, str], most: int = MOST_JOBS) -> tuple[str, list[str]]:
        """Its error, if there is one, and its warnings."""
        node, repairs = self.batch.nodes[0], repair.Repairs(self.scratch)
        text = adapting.with_stand_ins(self._text(changes), self.spec)
        text = repairs.description(
            SubmitFile(self.batch.source.path, text), node.folder, is_a_node=bool(node.name)
        )
        file = save(self.scratch / "job.sub", text)
        (self.scratch / "ads").unlink(missing_ok=True)
        flags = ("-disable", "-maxjobs", str(most), "-dry-run", self.scratch / "ads")
        done = self.tools.run(
            "condor_submit", *flags, file, cwd=node.folder, timeout=_SECONDS, env=_ANY_QUEUES
        )
        self._count = sum(map(int, re.findall(r"(\d+) job\(s\) dry-run", done.stdout)))
        if all(it.value == "0" and it not in changes for it in self.batch.source.queues):
            self._count = 0  # a dry run makes one all the same
        said = done.stderr.replace(str(file), self.batch.source.name)
        parts = [" ".join(it.split()) for it in re.split(r"(?im)^(?=warning:|error\b)", said)]
        warnings = [it for it in parts if it.lower().startswith("warning:")]
        error = " ".join(_NOISE.sub("", " ".join(it for it in parts if it not in warnings)).split())
        if done.returncode and not error:
            error = warnings.pop() if warnings else f"condor_submit exited with {done.returncode}."
        return error if done.returncode else "", [*repairs.warnings, *warnings]

    def _text(self, changes: dict[Statement, str]) -> str:
        """Several nodes become the items of one queue statement."""
        source, nodes = self.batch.source, self.batch.nodes
        first, is_shared = nodes[0], len(nodes) > 1
        values = {name: variable.value for name, variable in first.variables.items()}
        if is_shared:
            values = {name: f"$(PersonalPool{n})" for n, name in enumerate(values)}
        if first.name:
            name = "$(PersonalPoolNode)" if is_shared else first.name
            values = {**_OF_DAGMAN, "JOB": name, "NODE_NAME": name, "DAGManJobId": "1", **values}
        before = {
            it: values[it]
            for it in values
            if not (it in first.variables and first.variables[it].is_appended)
        }
        after = {it: values[it] for it in values if it not in before}

        def queue(number: int, text: str, variables: list[str]) -> str:
            if is_shared:
                rows = [
                    {"PersonalPoolNode": it.name, "Process": "0", "ProcId": "0"}
                    | {
                        f"PersonalPool{n}": each.value
                        for n, each in enumerate(it.variables.values())
                    }
                    for it in nodes
                ]
                text = adapting.queue_of(rows, self.scratch / "nodes")
            fields = [str(number), *(f"$({it})" for it in (*_NUMBERS, *variables)), ""]
            # With these, an executable that is missing stops nothing.
            ours = {"description": _BETWEEN.join(fields), "transfer_executable": "false"}
            ours |= {"executable": "/bin/true"} if "executable" in self.batch.left_out else {}
            return "".join(adapting.as_statements(after | ours)) + text

        texts = dict(changes)
        for number, each in enumerate(source.queues):
            own = "\n".join(source.lines[each.first - 1 : each.last])
            variables = [] if each in changes else each.variables
            texts[each] = queue(number, changes.get(each, own), variables)
        last = "" if source.queues or source.has_includes else queue(0, "queue", [])
        return "".join(adapting.as_statements(before)) + f"{source.replaced(texts)}\n{last}\n"

    def _jobs(self) -> Iterator[DryJob]:
        """Each ad but a cluster's first has only what differs from that one."""
        nodes, queues = self.batch.nodes, self.batch.source.queues
        names = [[*_NUMBERS, *each.variables] for each in queues] or [list(_NUMBERS)]
        file = self.scratch / "ads"
        text = file.read_text(errors="surrogateescape") if file.exists() else ""
        shared: dict[str, str] = {}
        for number, ad in enumerate(filter(str.strip, text.split("\n\n"))):
            pairs = (line.partition("=") for line in ad.split("\n"))
            own = {name.lower(): value for name, _, value in pairs if value}
            if "clusterid" in own:
                shared, own = own, {}
            job = DryJob(nodes[min(number, len(nodes) - 1)], shared, own, 0, {})
            queue, *fields = job.text("jobdescription").split(_BETWEEN)
            if fields:
                job.queue = int(queue)
                job.macros = dict(zip(names[job.queue], fields[:-1], strict=False))
            yield job

    def _culprit(self, error: str, changes: dict[Statement, str]) -> Statement | None:
        """The statement without which the error is another, or none."""
        source, words = self.batch.source, canonical(error)

        def is_unlikely(it: Statement) -> tuple[bool, bool]:
            return not (it.key and it.key.lstrip("+") in words), it.value[:20] not in error

        def gist(text: str) -> str:
            return re.sub(r"\d+", "", text)

        most = len(self.batch.nodes) + 1000
        suspects = [it for it in source.statements[::-1] if it not in changes]
        for each in sorted(suspects, key=is_unlikely)[:_MOST_SUSPECTS]:
            if gist(self._try(changes | {each: _instead_of(each)}, most)[0]) != gist(error):
                return each
        return None

    def _command_not_run(
        self, error: str, changes: dict[Statement, str]
    ) -> tuple[Finding, Statement | None]:
        """With the queue statement that can be left out. Nothing is known without an include."""
        culprit = self._culprit(error, changes)
        cause = "The file runs a command, and a check runs none unless it is asked to."
        remedy = "If you trust the file, check it with --run-commands."
        finding = at_line(
            self.batch.source, culprit.first if culprit else None, "command", cause, remedy
        )
        return as_a_lack(finding), culprit if culprit and culprit.name == QUEUE else None

    def _no_job(self) -> Finding:
        source = self.batch.source
        remedy = "Give it a count above 0, a list with items, or a pattern that matches files."
        finding = in_file(source, "input", "The file queues no job.", remedy, "queue")
        is_from_a_command = source.queues[-1].value.endswith("|")
        return as_a_lack(finding) if is_from_a_command else finding

    def _no_executable(self) -> Finding:
        source, cause = self.batch.source, "The file names no executable."
        if source.get("shell"):
            cause = "The HTCondor here is too old for the command `shell`."
            return as_a_lack(in_file(source, "refused", cause, "Use --runtime 25.", "shell"))
        for each in source.statements:
            if did_you_mean(each.name, ["executable"], 0.75):
                return at_line(
                    source,
                    each.first,
                    "executable",
                    cause,
                    "Write executable = PROGRAM, above queue.",
                )
        if source.get("arguments") or not source.queues:
            return in_file(source, "executable", cause, "Add the line executable = PROGRAM.")
        remedy = "That suits only condor_submit -interactive, which cannot be checked."
        return as_a_lack(in_file(source, "executable", cause, remedy))

    def _finding(self, error: str, culprit: Statement | None) -> Finding:
        source, folder = self.batch.source, self.batch.nodes[0].folder
        cause = f"condor_submit would refuse it: {error}"
        place = at_line(source, culprit.first if culprit else None, "refused", cause, "")
        key, value = (culprit.key, culprit.value) if culprit else ("", "")
        as_input = dataclasses.replace(place, kind="input")
        if found := re.search(r"No such directory: (.+)", error):
            at_the_command = in_file(source, "input", "", "", "initialdir", "iwd")
            return paths.missing(at_the_command, "directory", folder / found[1], self.work.folder)
        if found := re.search(r"[Cc]an't open (?:file )?['\"]?([^\s'\":]+)", error):
            return paths.missing(as_input, "file", folder / found[1], self.work.folder)
        if value.endswith("|") or re.search("proxy|credential|token", error, re.IGNORECASE):
            cause = f"condor_submit cannot do this on this machine: {error}"
            return as_a_lack(dataclasses.replace(place, cause=cause, remedy="Supply it here."))
        return dataclasses.replace(place, remedy=_remedy(key, value, error))


def _instead_of(statement: Statement) -> str:
    if statement.name == QUEUE:
        unknown = dict.fromkeys(statement.variables, UNKNOWN_ITEM)
        return "".join(adapting.as_statements(unknown)) + "queue"
    return "executable = /bin/true" if statement.key == "executable" else ""


def _remedy(key: str, value: str, error: str) -> str:
    if re.search(r"\s#", value):
        return "Move the comment to a line of its own."
    if re.search("[\u2018\u2019\u201c\u201d]", value):
        return "Use straight quotes."
    if key == "universe":
        return f"Use {did_you_mean(value, _UNIVERSES) or 'vanilla'}."
    if re.fullmatch("request(memory|disk|cpus|gpus)", key):
        return "Write a number, with a unit like MB or GB if it is a size."
    if key in ("arguments", "environment"):
        return "Put the whole value in double quotes, and a word that has spaces in single ones."
    if key in ("requirements", "rank") or key.startswith(("+", "periodic", "onexit")):
        return "Write a ClassAd expression: compare with ==, join with &&, and quote text."
    if key == "queue":
        return "Write one queue statement, like `queue 10` or `queue name from list.txt`."
    return "Correct the line." if key else "Write each line as command = value."
