"""Random submit descriptions, and a comparison of our verdicts with HTCondor's own."""

import contextlib
import json
import os
import random
import re
import time
from pathlib import Path

from personalpool import JobHeldError, JobStuckError, SubmitError

from support import lines, write

# The job's argument says how its runs end, one after another. The last goes for all later runs.
SCRIPT = """\
#!/bin/sh
echo run >> "$1"; runs=$(wc -l < "$1"); shift
while [ "$runs" -gt 1 ] && [ $# -gt 1 ]; do shift; runs=$((runs - 1)); done
echo said; echo "planted $1" >&2; echo made > "made.$$"
[ "$1" != kill ] || kill -9 $$
exit "$1"
"""
ENDINGS = ["0", "0", "1", "3", "kill", "1 0", "kill 0", "1 1 0"]
FEATURES = {
    "queue": [
        "queue",
        "queue 2",
        "queue $(two)",
        "queue x in (a, b)",
        "queue x in [1:] (a b c)",
        "queue x,y from (\na 1\nb 2\n)",
        "queue x from items",
        "queue x matching files *.in",
        "queue\nrequest_memory = 256\nqueue",
    ],
    "factory": ["", "", "", "max_materialize = 1", "max_idle = 1"],
    "policy": [
        "",
        "",
        "max_retries = 1",
        "max_retries = 2\nsuccess_exit_code = 1",
        "success_exit_code = 3",
        "max_retries = 2\nretry_until = 3",
        "on_exit_remove = ExitCode =?= 0 || NumJobStarts >= 2",
        "on_exit_hold = ExitCode =!= 0\nperiodic_release = NumHolds < 2",
        "on_exit_hold = ExitCode =!= 0\nperiodic_remove = JobStatus == 5",
        "on_exit_hold = ExitCode =?= 1",
        "leave_in_queue = true",
    ],
    "universe": ["", "", "", "universe = local", "universe = scheduler"],
    "transfer": [
        "",
        "should_transfer_files = NO",
        "should_transfer_files = YES\ntransfer_input_files = a.in",
    ],
    "log": ["", "log = job.log", "log = job.xml\nlog_xml = true", "dagman_log = other.log"],
    "output": ["", "output = out.$(Cluster).$(Process)"],
}


def make(seed, folder):
    """Write the description of this seed into `folder`, and return its path."""
    rng = random.Random(seed)
    chosen = {name: rng.choice(choices) for name, choices in FEATURES.items()}
    if chosen["queue"].count("queue") > 1:
        chosen["factory"] = ""  # HTCondor refuses the two together
    queue = chosen.pop("queue")
    line_end = rng.choice(["\n", "\n", "\r\n"])
    for name, text in {"job": SCRIPT, "a.in": "", "b.in": ""}.items():
        write(folder / name, text)
    (folder / "items").write_text("a\nb\n", newline=line_end)
    runs = f"{folder}/runs.$(Cluster).$(Process)"
    head = ["executable = job", f"arguments = {runs} {rng.choice(ENDINGS)}", "two = 2"]
    (folder / "job.sub").write_text(
        "\n".join([*head, *chosen.values(), queue, ""]), newline=line_end
    )
    return folder / "job.sub"


def _tool(pool, *command):
    return pool.run_command(command, check=True).stdout


def _htcondors_verdicts(pool, cluster):
    """From the queue and condor_history. None while a job is on its way."""
    attributes = "ProcId,JobStatus,ExitCode,ExitBySignal,ExitSignal,JobSuccessExitCode"
    found = {}
    for tool in ("condor_q", "condor_history"):
        for ad in json.loads(
            _tool(pool, tool, cluster, "-json", "-attributes", attributes) or "[]"
        ):
            code = None if ad.get("ExitBySignal") else ad.get("ExitCode")
            signal = ad["ExitSignal"] if ad.get("ExitBySignal") else None
            found[ad["ProcId"]] = {
                3: (None, None, True, False),
                4: (code, signal, False, code == ad.get("JobSuccessExitCode", 0)),
                5: "held",
            }.get(ad["JobStatus"], "under way")
    return [found[proc] for proc in sorted(found)]


def _our_verdicts(jobs, timeout):
    try:
        return [(r.exit_code, r.signal, r.removed, r.succeeded) for r in jobs.wait(timeout)]
    except (JobHeldError, JobStuckError) as error:
        return error


def _unnamed_causes(jobs, file, has_stderr):
    """The job's own count of its runs tells which of its endings was its last."""
    text = file.read_text()
    endings = re.search(r"^arguments = \S+ (.*)", text, re.MULTILINE)[1].split()
    for told in jobs.explain():
        if told.status in ("idle", "running") or "not for good" in str(told):
            continue
        wanted = ["leave_in_queue"]
        if "max_materialize" not in told.reason:
            runs = len(lines(file.parent / f"runs.{told.ids[0]}"))
            ending = endings[min(runs, len(endings)) - 1]
            wanted = ["signal 9" if ending == "kill" else f"status {ending}"]
            # A job that runs for ever may have just emptied its file.
            wanted += [f"planted {ending}"] if has_stderr and told.status != "stuck" else []
            wanted += ["OnExitHold"] if told.status in ("held", "removed") else []
            wanted += ["PeriodicRemove"] if told.status == "removed" else []
        yield from (f"{word!r} is not in: {told}" for word in wanted if word not in str(told))


def disagreements(pool, seed, folder, timeout=120):
    """Submit one description both ways. This changes the process's directory."""
    file = make(seed, Path(folder).absolute())
    os.chdir(file.parent)
    direct = pool.run_command(["condor_submit", "-terse", file])
    if direct.returncode:  # as 25 does for two queue statements
        with contextlib.suppress(SubmitError):
            return [f"seed {seed}: we queue {pool.submit(file)}, which condor_submit refuses"]
        return []
    ours, terse = pool.submit(file), direct.stdout
    theirs = pool.jobs(*set(re.findall(r"^\d+", terse, re.MULTILINE)))
    found = []
    if len(ours) != len(theirs):
        found.append(f"{len(ours)} jobs through us, and {len(theirs)} through condor_submit")
    for jobs in (ours, theirs):
        said = _our_verdicts(jobs, timeout)
        found += _unnamed_causes(jobs, file, has_stderr=jobs is ours)
        if isinstance(said, JobHeldError):
            time.sleep(3)  # longer than the policy takes, which must leave the job held
            proc = re.match(r"Job \d+\.(\d+)", said.what)[1]
            status = _tool(pool, "condor_q", f"{jobs.cluster}.{proc}", "-af", "JobStatus")
            found += [] if status == "5" else [f"{said.what}, but its status became {status!r}"]
        elif isinstance(said, JobStuckError) and "leave_in_queue" in said.what:
            if _tool(pool, "condor_q", jobs.cluster, "-af", "JobStatus") != "4":
                found.append(f"{said.what}, but its factory went on")
        elif isinstance(said, JobStuckError):
            past_its_limit = ("-constraint", "NumJobStarts > JobMaxRetries + 1", "-af", "ClusterId")
            if str(jobs.cluster) not in _tool(pool, "condor_q", *past_its_limit).split():
                found.append(f"{said.what}, but no job is run for ever")
        elif said != (truth := _htcondors_verdicts(pool, jobs.cluster)) or len(said) != len(jobs):
            found.append(f"we say {said}, and HTCondor {truth}")
        jobs.remove()
    return [f"seed {seed}: {line}\n{file.read_text()}" for line in found]
