"""A test module whose tests leave all sorts of things behind. Each checks how it finds the pool."""

import textwrap

_MODULE = """
import random, subprocess, time
import htcondor2, pytest

pytestmark = pytest.mark.personal_pool(cpus=16)
SLEEPER = {"executable": "/bin/sleep", "arguments": "600"}
# As parsl submits them.
STAYS = {"leave_in_queue": "true", "should_transfer_files": "yes"}


def tool(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def submit(pool, rng):
    description = htcondor2.Submit(SLEEPER | rng.choice([{}, STAYS]))
    htcondor2.Schedd().submit(description, rng.randint(1, 6))

def start(pool, rng):
    pool.submit(SLEEPER | rng.choice([{}, STAYS])).wait_for("running", 90)

def finish(pool, rng):
    pool.run_job("true", timeout=90, check=True)

def hold(pool, rng):
    tool("condor_hold", "-all")

def remove(pool, rng):
    tool("condor_rm", "-all")

def force(pool, rng):
    tool("sh", "-c", "condor_rm -all; condor_rm -forcex -all")

def pause(pool, rng):
    time.sleep(rng.uniform(0, 0.15))

def outage(pool, rng):
    with pool.outage(rng.choice(["schedd", "negotiator", "startd"])):
        pass

WEIGHTS = {submit: 8, start: 3, finish: 1, hold: 2, remove: 2, force: 4, pause: 8, outage: 0.5}


@pytest.mark.parametrize("number", range(COUNT))
def test_it(personal_pool, number):
    assert htcondor2.Schedd().query(projection=["ClusterId"]) == []
    startd = (personal_pool.log_dir / ".startd_address").read_text().split()[0]
    slots = tool("condor_status", "-direct", startd, "-af", "State", "Cpus")
    assert slots == "Unclaimed 16\\n"
    rng = random.Random(SEED * 10**6 + number)
    for step in [submit, *rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=rng.randint(0, 2))]:
        step(personal_pool, rng)
"""


def module(count, seed):
    """Indented, to follow `if True:`."""
    text = _MODULE.replace("COUNT", str(count)).replace("SEED", str(seed))
    return textwrap.indent(text, "    ")
