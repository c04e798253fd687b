"""The soak's runs that kill, freeze or interrupt something at a random moment."""

import json
import signal
import subprocess
import sys
import tempfile
import time
import warnings

from personalpool import NoJobsWarning, PersonalPool, PoolError

from support import leaks

HANG_SECONDS = 90
OWNER = """
import sys, time
import contextlib, json, random
from personalpool import JobError, PersonalPool, PoolError, PoolFailedError
root, options, seed = sys.argv[1:]
options = json.loads(options)
schedds = options.get("schedds", [])
parts = [*schedds, *options.get("machines", ())]
rng = random.Random(seed)
try:
    with PersonalPool(root, use_config=False, **options) as pool:
        submitted = []
        for factory in ({}, {}, {"max_materialize": 1}):
            job = {"executable": "/bin/sh", "arguments": ["-c", "sleep 0.3; exit $(ProcId)"]}
            schedd = rng.choice(schedds or [None])
            submitted.append(pool.submit(job | factory, 2 if factory else 1, schedd=schedd))
            print(json.dumps(dict.fromkeys(submitted[-1].ids)), flush=True)
        if fault := rng.choice([None, None, pool.outage, pool.frozen]):
            with fault(rng.choice(["schedd", "collector", "negotiator", "startd", *parts, *parts])):
                time.sleep(rng.random())
        for jobs in submitted:
            print(json.dumps({r.id: r.returncode for r in jobs.wait(timeout=3)}), flush=True)
except PoolFailedError:
    pass
except JobError as error:
    print(json.dumps({"verdict": str(error)}), flush=True)
except PoolError:
    pass
"""
# A part of the victims' command lines.
VICTIMS = (
    *("import sys, time", "keeper.supervisor", "condor_master", "condor_schedd", "condor_startd"),
    *("condor_collector", "condor_shadow", "condor_starter", "condor_procd", ""),
)


def choose_victim(rng, label):
    """One of the kinds of process that run now, with the ids of all or of one of them."""
    running = leaks.find(label)
    kinds = [(kind, [pid for pid, line in running.items() if kind in line]) for kind in VICTIMS]
    kind, pids = rng.choice([(kind, pids) for kind, pids in kinds if pids] or kinds)
    is_one_part = kind in ("condor_schedd", "condor_startd") and pids and rng.random() < 0.5
    return kind, [rng.choice(pids)] if is_one_part else pids


def live(root, rng, label, tally, options):
    """One run. Returns the jobs that the pool accepted, with our verdict on each that has one."""
    with leaks.labelled(label), tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, "-c", OWNER, root, json.dumps(options), str(rng.random())]
        owner = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        time.sleep(rng.uniform(0.1, 5))
        victim, pids = choose_victim(rng, label)
        number = rng.choice([signal.SIGKILL, signal.SIGSTOP])
        if victim == VICTIMS[0] and rng.random() < 0.5:
            number = signal.SIGINT
        leaks.signal_all(pids, number)
        tally[number.name] += bool(pids)
        if number == signal.SIGSTOP:
            time.sleep(rng.uniform(0, 2))
            leaks.signal_all(
                pids if rng.random() < 0.5 else {owner.pid} & set(pids), signal.SIGCONT
            )
        try:
            owner.wait(HANG_SECONDS)
        except subprocess.TimeoutExpired:
            lines = [line[:120] for line in leaks.find(label).values()]
            print(f"Hang after {number.name} to {victim!r}: {lines}")
            tally["hangs"] += 1
            owner.kill()
        errors.seek(0)
        if (said := errors.read()) and "KeyboardInterrupt" not in said:
            print(f"Crash after {number.name} to {victim!r}: {said}")
            tally["crashes"] += 1
    if victim in ("keeper.supervisor", ""):  # only then does a pool need help to end
        PersonalPool(root, use_config=False).stop(force=True)
    deadline = time.monotonic() + 10
    while (left := leaks.find(label)) and time.monotonic() < deadline:
        time.sleep(0.05)
    if left:
        print(f"Leak after {number.name} to {victim!r}: {left}")
        tally["leaked processes"] += len(left)
        leaks.signal_all(left, signal.SIGKILL)
    verdicts = {}
    for line in owner.communicate()[0].splitlines():
        verdicts |= json.loads(line)
    if said := verdicts.pop("verdict", None):  # no job here deserves an error
        print(f"False verdict after {number.name} to {victim!r}: {said}")
        tally["false verdicts"] += 1
    return verdicts


def check_history(root, accepted, tally, options):
    """Every job that the pool ever accepted must complete, and as we said that it had."""
    warnings.simplefilter("ignore", NoJobsWarning)  # all may have ended already
    with PersonalPool(root, **options) as pool:
        try:
            pool.jobs(ended=False).wait(HANG_SECONDS + len(accepted))
        except PoolError as error:
            print(error)
        truth = {}
        for number, schedd in enumerate(options.get("schedds", [None])):
            query = ["condor_history", "-af:j", "ExitCode"]
            history = subprocess.check_output(query, env=pool.env(schedd=schedd), text=True)
            prefix = f"{schedd}#" if number else ""
            truth |= dict(f"{prefix}{line}".split() for line in history.splitlines())
    tally["jobs"] += len(accepted)
    for job, verdict in accepted.items():
        lost = truth.get(job) != job.partition(".")[2]
        if lost or (verdict is not None and str(verdict) != truth[job]):
            print(f"Job {job}: we said {verdict}, and the history says {truth.get(job)}")
            tally["lost jobs" if lost else "false verdicts"] += 1
