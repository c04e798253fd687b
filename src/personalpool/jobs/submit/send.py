"""Handing a submit file to the schedd."""

from __future__ import annotations

import contextlib
import logging
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from personalpool.control.handles import Handles
from personalpool.errors import SubmitError
from personalpool.htcondor.ids import Selection
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.tools import NoAnswerError
from personalpool.jobs.handle import Jobs
from personalpool.jobs.output import STREAMS
from personalpool.jobs.submit import description
from personalpool.jobs.submit.repair import Repairs
from personalpool.jobs.track.follower import Follower
from personalpool.store import directory
from personalpool.store.layout import Layout
from personalpool.system.processes import Process
from personalpool.system.waiting import Deadline

log = logging.getLogger(__name__)

_CHECK_SECONDS, _SIGN_OF_LIFE_SECONDS = 15, 2
_TIME_LIMIT = 3600  # a million jobs take minutes
_UNREACHED = re.compile(r"CEDAR:\d+:Failed to connect|Can't find address of local schedd")
# With no reason after it, this is a time-out. On 23 it is also a refusal, which comes at once.
_NO_HANDSHAKE, _REFUSAL_SECONDS = re.compile(r"AUTHENTICATE:1003:.*\s*\Z"), 10
_BY_POLICY = re.compile(r"connect to local queue manager|User is disabled|would exceed MAX_JOBS_")
_NO_TOKEN = re.compile(r"issues no token|(?i:(locate|find|contact|address of)[\w (]*credd)")
# Our own lines, which a description need not use.
_OURS = re.compile(
    r"the line 'std(out|err) = .*/jobs\.d/|(line|variable) 'PersonalPool", re.IGNORECASE
)


class ScheddAwayError(NoAnswerError, SubmitError):
    """A submission failed for want of a schedd, and not for its description."""


@contextlib.contextmanager
def new_folder(layout: Layout) -> Iterator[Path]:
    """A place for one submission's files, which is deleted if the submission is refused."""
    directory.require_space(layout)
    with directory.explaining_errors(layout):
        layout.jobs_dir.mkdir(0o700, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="", dir=layout.jobs_dir))
        try:
            yield folder
        except NoAnswerError:  # the schedd may have queued the jobs all the same
            raise
        except Exception:
            shutil.rmtree(folder, ignore_errors=True)
            raise


def submit(
    schedd: Schedd,
    handles: Handles,
    what: description.Description,
    count: int | None,
    items: description.Items | None,
    macros: Mapping[str, Any],
    capture: bool,
    queue: str | None = None,
) -> Jobs:
    draft = description.read(what, count, items, queue)
    arguments = description.macro_arguments(macros)
    with new_folder(schedd.layout) as folder:
        repairs = Repairs(folder)
        file = description.write(draft, folder, repairs)
        # `stdout` and `stderr` are the second names of these commands, so the user's own win.
        streams = STREAMS if capture else ()
        defaults = [f"{name}={folder}/$(ClusterId).$(ProcId).{name}" for name in streams]
        jobs = send(schedd, handles, file, *defaults, *arguments, said_before=repairs.warnings)
        if not capture and not any(folder.iterdir()):
            folder.rmdir()
        return jobs


def send(
    schedd: Schedd,
    handles: Handles,
    file: Path,
    *macros: str,
    cwd: Path | None = None,
    said_before: Iterable[str] = (),
    deadline: Deadline | None = None,
    dag_log: Path | None = None,
) -> Jobs:
    origin, process = schedd.before_next_job(), schedd.process
    limit = deadline or Deadline(_TIME_LIMIT)
    freezes: list[str] = []

    def schedd_is_working() -> bool:
        nonlocal freezes
        before, freezes = freezes, schedd.freezes()
        is_stalled = bool(before and freezes)  # a short freeze must not end a long submission
        return bool(process and process.working) and not (limit.passed or is_stalled)

    time_for_a_refusal = Deadline(_REFUSAL_SECONDS)
    try:
        done = schedd.tools.run(
            "condor_submit", "-terse", *macros, "-file", file,
            cwd=cwd, timeout=min(_CHECK_SECONDS, limit.left + 2), is_working=schedd_is_working,
        )  # fmt: skip
    except NoAnswerError as error:
        raise NoAnswerError(error.what, freezes, error.remedy) from None
    if done.returncode:
        directory.require_space(schedd.layout)
        complaint = done.stderr + done.stdout
        timed_out = time_for_a_refusal.passed and _NO_HANDSHAKE.search(complaint)
        unreached = timed_out or _UNREACHED.search(complaint)
        if unreached or ("on Line" not in complaint and _died(schedd, process)):
            raise schedd_away(schedd, refusal(complaint).details)
        raise refusal(complaint)
    # With several queue statements, a cluster has several lines.
    ranges = re.findall(r"^(\d+)\.\d+ - \d+\.(\d+)$", done.stdout, re.MULTILINE)
    sizes = {int(cluster): int(last) + 1 for cluster, last in ranges}
    follower = Follower(handles, schedd, origin, Selection(frozenset(sizes)), sizes)
    warnings = _warnings("\n\n".join([*said_before, done.stderr]))
    for warning in warnings:
        log.warning("%s", warning)
    return Jobs([follower], warnings, dag_log)


def _died(schedd: Schedd, process: Process | None) -> bool:
    """One that dies in the middle of a submission leaves condor_submit no telling words."""
    try:
        asked = schedd.tools.run("condor_q", "-constraint", "false", timeout=_SIGN_OF_LIFE_SECONDS)
    except NoAnswerError:
        return False  # it is busy or frozen, and so still there
    return bool(asked.returncode) or not (process and process.alive)


def schedd_away(schedd: Schedd, details: Iterable[str]) -> ScheddAwayError:
    return ScheddAwayError(
        f"The submission failed, because the {schedd.label} is not running or does not answer.",
        [*schedd.freezes(), *details],
        f"See `{schedd.layout.command('status')}`. Once it is back,"
        " check that the jobs are not in the queue, and submit them again.",
    )


def _warnings(complaint: str) -> list[str]:
    found = re.findall(r"^WARNING:.*(?:\n(?!WARNING:).+)*", complaint, re.MULTILINE | re.IGNORECASE)
    return [" ".join(text.split()) for text in dict.fromkeys(found) if not _OURS.search(text)]


def refusal(complaint: str) -> SubmitError:
    lines = [line.strip() for line in complaint.splitlines() if line.strip()]
    if _BY_POLICY.search(complaint):
        remedy = "The pool's limits or security settings forbid it. Change them, or keep to them."
    elif _NO_TOKEN.search(complaint):
        remedy = "Give the pool that service, with tokens=[NAME] or --token NAME."
    else:
        remedy = ""  # HTCondor's own words say what is wrong
    return SubmitError("HTCondor refused the submission.", lines[:8], remedy)
