"""A program that knows only the stock bindings.

pool exec --temp -- python plain_htcondor2.py
"""

from pathlib import Path

import htcondor2

job = {
    "executable": "/usr/bin/expr",
    "arguments": "$(ProcId) * $(ProcId) + 1",
    "output": "sum.$(ProcId).out",
    "log": "sums.log",
}
cluster = htcondor2.Schedd().submit(htcondor2.Submit(job), count=3).cluster()

waiting = {0, 1, 2}
for event in htcondor2.JobEventLog("sums.log").events(stop_after=120):
    if event.cluster == cluster and event.type == htcondor2.JobEventType.JOB_TERMINATED:
        waiting.remove(event.proc)
    if not waiting:
        break

print([int(Path(f"sum.{proc}.out").read_text()) for proc in range(3)])
