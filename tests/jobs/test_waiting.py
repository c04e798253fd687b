"""Waiting never just times out."""

import asyncio
import io
import re
import time
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from personalpool import (
    JobError,
    JobHeldError,
    JobStuckError,
    JobUnmatchableError,
    NoJobsWarning,
    NotRunningError,
    PersonalPool,
)
from personalpool.jobs import waiting
from personalpool.jobs.explain import reasons
from personalpool.jobs.explain.sightings import Sightings

from support import PATIENCE, eventually, gated_job, running_job, shell_job


def test_a_held_job_raises_with_its_reason(personal_pool):
    job = shell_job("true", should_transfer_files="YES", transfer_output_files="never-made")
    with pytest.raises(JobHeldError, match="never-made"):
        personal_pool.submit(job).wait(PATIENCE)


def test_a_job_can_be_waited_for_again_after_its_release(personal_pool):
    jobs = personal_pool.submit(shell_job("true", hold=True), count=2)
    jobs.wait_for("held", PATIENCE)
    with pytest.raises(JobHeldError, match=r"with 1 more.*submitted on hold"):
        jobs.wait(PATIENCE)
    personal_pool.run_command(["condor_release", jobs.cluster], check=True)
    assert [result.exit_code for result in jobs.wait(PATIENCE)] == [0, 0]


@pytest.mark.personal_pool(cpus=2, memory="1G")
@pytest.mark.parametrize(
    ("commands", "clause"),
    [
        ({"request_cpus": 9999}, "requests 9999 cpus; the largest slot has 2"),
        ({"request_memory": "2G"}, "requests 2 GiB of memory; the largest slot has 1 GiB"),
        ({"request_gpus": 99}, "requests 99 gpus"),
        ({"requirements": 'Memory > 1 && OpSys == "WINDOWS"'}, 'requires OpSys == "WINDOWS";'),
        ({"requirements": "HasUnicorn"}, "requires HasUnicorn;"),
    ],
)
def test_a_job_that_can_never_match_names_the_clause(personal_pool, commands, clause):
    with pytest.raises(JobUnmatchableError, match=re.escape(clause)):
        personal_pool.submit(shell_job("true", **commands)).wait(PATIENCE)


@pytest.mark.personal_pool(cpus=2, memory="1G")
def test_a_job_that_is_only_queued_keeps_waiting_and_a_time_out_says_so(personal_pool):
    gated_job(personal_pool, request_cpus=2, request_memory=1024)
    queued = personal_pool.submit(shell_job("true", request_cpus=2, request_memory=1024))
    with pytest.raises(TimeoutError, match=f"Job {queued.ids[0]} idle: "):
        queued.wait(3)
    Path("gate").touch()
    assert queued.wait(PATIENCE)[0].exit_code == 0


def test_a_job_that_waits_for_a_time_is_not_unmatchable(personal_pool):
    jobs = personal_pool.submit(shell_job("true", requirements="time() > QDate + 3"))
    assert jobs.wait(PATIENCE)[0].exit_code == 0


@pytest.fixture
def after_a_slow_query(monkeypatch):
    """Actions that follow a wait's first query. The next is put off, as for a huge queue."""
    actions, query = [], waiting._ScheddWatch.query

    def query_and_act(*args, **options):
        query(*args, **options)
        while actions:
            actions.pop(0)()

    monkeypatch.setattr(waiting, "_REST", 10_000)
    monkeypatch.setattr(waiting._ScheddWatch, "query", query_and_act)
    return actions


def test_a_reason_that_has_passed_ends_no_wait(personal_pool, after_a_slow_query):
    jobs = personal_pool.submit(shell_job("sleep 2", universe="local", requirements="Go"))
    edit = ["condor_qedit", jobs.cluster, "Go", "true"]
    after_a_slow_query.append(lambda: personal_pool.run_command(edit, check=True))
    assert jobs.wait(PATIENCE)[0].succeeded


def test_a_reason_that_lasts_is_soon_asked_about_again(personal_pool, after_a_slow_query):
    began = time.monotonic()
    with pytest.raises(JobStuckError, match="beside the schedd"):
        personal_pool.submit(shell_job("true", universe="local", requirements="Go")).wait(PATIENCE)
    assert time.monotonic() - began < PATIENCE  # or the time-out's last query has found it


def test_a_hold_that_has_ended_ends_no_wait_once_no_job_is_spare(personal_pool, after_a_slow_query):
    held = personal_pool.submit(shell_job("sleep 1", hold=True))
    spare = personal_pool.submit(shell_job("true", deferral_time=int(time.time()) + 9000))
    after_a_slow_query += [held.release, spare.remove]
    personal_pool.jobs().wait_for("completed", PATIENCE, count=1)
    assert held.wait(PATIENCE)[0].succeeded


def test_a_reason_lasts_from_its_first_sighting_and_only_while_each_query_finds_it():
    sightings, reason = Sightings(), reasons.Unmatchable(reasons.Missing.SLOTS, 10)
    verdicts = []
    for began, found in [(100, True), (110, True), (111, True), (120, False), (130, True)]:
        sightings.note([reason] if found else [], began, began + 1)
        verdicts.append(sightings.has_lasted(reason))
    assert verdicts == [False, False, True, False, False]


@pytest.mark.personal_pool(config={"START": 'Owner == "somebody else"'})
def test_a_slot_that_refuses_a_job_is_quoted(personal_pool):
    with pytest.raises(JobUnmatchableError, match=r"START = .*somebody else"):
        personal_pool.run_job(["true"], timeout=PATIENCE)


@pytest.mark.personal_pool(cpus=2, memory="1G")
def test_as_completed_yields_in_the_order_of_ending(personal_pool):
    script = "[ $(ProcId) = 1 ] || until [ -e gate ]; do sleep 0.1; done"
    results = personal_pool.submit(shell_job(script), count=2).as_completed(PATIENCE)
    assert next(results).id.endswith(".1")
    Path("gate").touch()
    assert [result.id[-2:] for result in results] == [".0"]


@pytest.mark.parametrize("running", [True, False])
def test_remove_ends_running_and_idle_jobs(personal_pool, running):
    idle = shell_job("true", request_cpus=999)
    jobs = running_job(personal_pool) if running else personal_pool.submit(idle)
    jobs.remove()
    [result] = jobs.wait(PATIENCE)
    assert (result.removed, result.exit_code, personal_pool.schedd.query()) == (True, None, [])
    with pytest.raises(JobError, match="will never be running"):
        jobs.wait_for("running", PATIENCE)


def test_a_pool_that_stopped_ends_the_wait(new_pool):
    pool = new_pool().start()
    jobs = running_job(pool)
    pool.stop()
    with pytest.raises(NotRunningError):
        jobs.wait()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def test_async_with_and_await_leave_the_loop_free(left):
    async def main():
        states = set()

        async def observe():
            await until(lambda: states.add(pool.state.name))

        pool = PersonalPool.temporary()
        observer = asyncio.create_task(observe())
        async with pool:
            waiting = asyncio.ensure_future(gated_job(pool))
            await asyncio.sleep(0.1)
            Path("gate").touch()
            assert (await waiting)[0].stdout == "done\n"
        observer.cancel()
        assert "STARTING" in states

    asyncio.run(main())
    assert not left()


def test_cancelling_a_wait_removes_its_jobs(personal_pool):
    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(running_job(personal_pool), 0.1)

    asyncio.run(main())
    assert personal_pool.schedd.query() == []


def test_cancelling_a_start_leaves_nothing(left, temp_dir):
    async def main():
        start = asyncio.create_task(PersonalPool.temporary().__aenter__())
        await until(lambda: any("condor_master" in command for command in left().values()))
        start.cancel()
        with pytest.raises(asyncio.CancelledError):
            await start

    asyncio.run(main())
    assert (left(), list(temp_dir.iterdir())) == ({}, [])


def test_the_startd_is_left_in_peace_once_the_jobs_have_ended(new_pool):
    pool = new_pool().start()
    for memory in ("1G", "2G"):
        assert "KeepClaimIdle" not in pool.run_job(["true"], memory=memory).ad
    log = pool.log_dir / "StartLog"

    def is_quiet():
        size = log.stat().st_size
        time.sleep(2.5)
        return log.stat().st_size == size

    eventually(is_quiet)


def test_cancelling_a_wait_for_anyones_jobs_removes_none(personal_pool):
    async def main():
        for jobs in (personal_pool.jobs(), personal_pool.jobs(running.cluster)):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(jobs, 0.1)

    running = running_job(personal_pool)
    asyncio.run(main())
    assert [job.status for job in running.info()] == ["running"]


def test_a_wait_for_no_job_is_empty_and_warns(personal_pool):
    nothing = personal_pool.submit(io.StringIO("executable = /bin/true\nqueue x matching none*"))
    for jobs in (nothing, personal_pool.jobs()):
        with pytest.warns(NoJobsWarning) as caught:
            assert jobs.wait(PATIENCE) == []
        assert caught[0].filename == __file__
    with pytest.raises(JobError, match="0 jobs that could be running"):
        nothing.wait_for("running", PATIENCE)
    with pytest.raises(TimeoutError, match="No job has been submitted"):
        personal_pool.jobs().wait_for("running", 0)


def test_wait_for_waits_for_jobs_that_are_yet_to_be_submitted(personal_pool):
    jobs = personal_pool.jobs()
    with ThreadPoolExecutor() as threads:
        for count in (None, 2):
            waiting = threads.submit(jobs.wait_for, "held", PATIENCE, count=count)
            assert not futures.wait([waiting], 0.3).done
            personal_pool.submit(shell_job("true", hold=True))
            waiting.result()


def test_a_count_spares_the_jobs_that_it_does_not_need(personal_pool):
    jobs = personal_pool.submit(shell_job("sleep 600", request_cpus="1 + 999 * $(ProcId)"), 2)
    jobs.wait_for("running", PATIENCE, count=1)
    with pytest.raises(JobUnmatchableError):
        jobs.wait_for("running", PATIENCE, count=2)
    with pytest.raises(JobError, match="the wait is for 3"):
        jobs.wait_for("running", PATIENCE, count=3)


def test_a_later_job_that_satisfies_the_constraint_joins_a_wait_for_it(personal_pool):
    late = personal_pool.jobs(constraint='Stage == "late"')
    with pytest.raises(JobError, match="0 jobs that could be held"):
        late.wait_for("held", count=1)  # no DAG could submit one, and there is no time-out
    with pytest.raises(TimeoutError, match='No job satisfies Stage == "late"'):
        late.wait_for("held", 0.1)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(late.wait_for, "held", PATIENCE, count=1)
        personal_pool.submit(shell_job("true", hold=True))
        wanted = personal_pool.submit(shell_job("true", hold=True, **{"My.Stage": '"late"'}))
    waiting.result()
    assert late.ids == wanted.ids
