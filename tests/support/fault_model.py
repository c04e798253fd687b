"""Seeded sequences of staged failures, on real daemons and on a small model of what each does.

After each step, the job's ad and its process must be as the model says. A step that the model
calls impossible must raise its error, and change nothing.
"""

import contextlib
import random
import time
from dataclasses import dataclass, field
from pathlib import Path

from personalpool import JobError, PoolError, PoolFailedError

from support import PATIENCE

DAEMONS = ("schedd", "startd", "negotiator", "collector")
CODES = {"idle": 1, "running": 2, "removed": 3, "held": 5, "suspended": 7}
# What each action makes of a job that has this status.
ACTIONS = {
    "hold": dict.fromkeys(["idle", "running", "suspended", "held"], "held"),
    "release": {"held": "idle"},
    "evict": {"running": "idle", "suspended": "idle"},
    "suspend": {"running": "suspended"},
    "resume": {"suspended": "running"},
    "remove": dict.fromkeys(["idle", "running", "suspended", "held"], "removed"),
}
MOST_NESTED = 2


@dataclass
class Model:
    status: str = "idle"
    faults: dict = field(default_factory=dict)  # "outage" or "frozen", by daemon, oldest first
    is_leaving: bool = False  # it was held, and its frozen machine has yet to hear of that

    @property
    def in_a_slot(self):
        return self.status in ("running", "suspended")

    def is_frozen(self, daemon):
        return self.faults.get(daemon) == "frozen"

    @property
    def schedd_answers(self):
        is_stalled = self.is_frozen("collector") and self.status == "idle"
        return "schedd" not in self.faults and not is_stalled

    def refusal_of_action(self, action):
        if not self.schedd_answers:
            return PoolFailedError
        if self.status not in ACTIONS[action]:
            return JobError
        needs_machine = action in ("evict", "suspend", "resume") or (
            action == "hold" and self.status == "suspended"
        )
        needs_machine |= action == "release" and self.is_leaving
        if needs_machine and "startd" in self.faults:
            return PoolFailedError
        if ACTIONS[action][self.status] == "idle" and self.is_frozen("collector"):
            return PoolFailedError
        return None

    def refusal_of_fault(self, fault, daemon):
        evicts_unheard = daemon == "startd" and self.in_a_slot and self.is_frozen("schedd")
        is_stuck = fault == "outage" and (self.is_frozen("collector") or evicts_unheard)
        return PoolFailedError if is_stuck or daemon in self.faults else None


class Sequence:
    """One job in a pool that has nothing else to do."""

    def __init__(self, pool, directory):
        self.pool, self.pid_file = pool, Path(directory).resolve() / "pid"
        self.model, self.blocks, self.steps = Model(), [], []
        self.jobs = None

    def run_random(self, seed, length, faults=DAEMONS):
        chance = random.Random(seed)

        def steps():
            for _ in range(length):
                yield self._choose(chance, faults)

        self.run(steps())

    def _choose(self, chance, daemons):
        model = self.model
        if self.blocks and chance.random() < 0.35:
            return "end"
        # Under a fault, an idle job may start at any moment, which the model cannot follow.
        is_settled = model.status != "idle" or not self.blocks
        if daemons and is_settled and len(self.blocks) < MOST_NESTED and chance.random() < 0.3:
            return f"{chance.choice(['outage', 'frozen'])} {chance.choice(daemons)}"
        if not is_settled:
            return chance.choice(["hold", "end"])
        likely = {name for name in ACTIONS if model.status in ACTIONS[name]} - {"remove"}
        weights = [4 if name in likely else 1 for name in ACTIONS]
        return chance.choices(list(ACTIONS), weights)[0]

    def run(self, steps):
        """Each is an action, a fault with its daemon like "frozen schedd", or "end"."""
        try:
            self._settle()
            for step in steps:
                self._take(step)
            while self.blocks:
                self._take("end")
            self._take("remove")
        except Exception as error:
            what = f"{self.steps} led to {error!r}. Expected: {self.model}"
            raise AssertionError(what) from error
        finally:
            for block in reversed(self.blocks):
                block.__exit__(None, None, None)

    def _take(self, step):
        if self.model.status == "removed" and not self.blocks:
            self.jobs, self.model.status = None, "idle"
            self._settle()
        if self.model.status == "removed" and step in ACTIONS:
            return
        self.steps.append(step)
        if step == "end":
            self.model.faults.popitem()
            self.model.is_leaving &= "startd" in self.model.faults
            self.blocks.pop().__exit__(None, None, None)
        elif step in ACTIONS:
            self._act(step)
        else:
            self._begin(*step.split())
        self._settle()

    def _act(self, action):
        refusal = self.model.refusal_of_action(action)
        with _raising(refusal):
            getattr(self.jobs, action)()
            self.model.is_leaving |= self.model.in_a_slot and "startd" in self.model.faults
            self.model.status = ACTIONS[action][self.model.status]

    def _begin(self, fault, daemon):
        with _raising(self.model.refusal_of_fault(fault, daemon)):
            block = getattr(self.pool, fault)(daemon)
            block.__enter__()
            self.blocks.append(block)
            self.model.faults[daemon] = fault
            if (fault, daemon) == ("outage", "startd") and self.model.in_a_slot:
                self.model.status = "idle"

    def _settle(self):
        model = self.model
        if self.jobs is None:
            script = f"echo $$ > {self.pid_file}.new; mv {self.pid_file}.new {self.pid_file}"
            arguments = ["-c", f"{script}; exec sleep 6000"]
            self.jobs = self.pool.submit({"executable": "/bin/sh", "arguments": arguments})
        if model.status == "idle" and not model.faults:
            model.status = "running"
            _until(lambda: self._process_state() == "S", "the job's start")
            self.jobs.wait_for("running", PATIENCE)
        if model.status == "idle":
            return
        if model.schedd_answers:
            status = self.jobs.ads()[0]["JobStatus"]
            assert status == CODES[model.status], f"JobStatus is {status}"
        wanted = {"running": "S", "suspended": "T"}.get(model.status)
        if wanted or not model.faults:
            _until(lambda: self._process_state() == wanted, f"a process in the state {wanted}")

    def _process_state(self):
        with contextlib.suppress(OSError):
            stat = Path(f"/proc/{self.pid_file.read_text().strip()}/stat").read_text()
            return stat.rpartition(")")[2].split()[0].replace("Z", "") or None
        return None


@contextlib.contextmanager
def _raising(refusal):
    try:
        yield
    except PoolError as error:
        if type(error) is not refusal:
            raise
    else:
        assert refusal is None, f"{refusal.__name__} was not raised"


def _until(condition, what):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end, f"waited in vain for {what}"
        time.sleep(0.02)
