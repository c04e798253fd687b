"""The client's side of a visit: submit it, hand it a command and a terminal, and see it end."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import shlex
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from personalpool.control.snapshot import observe
from personalpool.errors import JobError
from personalpool.htcondor import events, path_shims
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs import result
from personalpool.jobs.debug import advice, description, stay, terminal
from personalpool.jobs.debug.description import Description
from personalpool.jobs.debug.inputs import InputCheck
from personalpool.jobs.explain import queued, reasons, words
from personalpool.jobs.explain.sightings import Sightings
from personalpool.jobs.track.follower import Follower
from personalpool.slot import setup, visit
from personalpool.system import processes
from personalpool.system.waiting import Deadline

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.03  # seconds
_ASK_EVERY = 0.5
_ANSWER_SECONDS = 30
_LAST_WORDS_SECONDS = 1
# An image may have no program but /bin/sh. No start-up file is read, since the job read none.
_SHELL = """\
export PS1="$1" HISTFILE=
[ -x /bin/bash ] || exec /bin/sh
export PROMPT_COMMAND="$2"
exec /bin/bash --norc
"""


def debug(follower: Follower, job: JobId, args: Sequence[str]) -> int:
    """Run `args`, or else a shell, in a new sandbox of the job's. Returns the exit status."""
    layout, name = follower.schedd.layout, f"{follower.schedd.prefix}{job}"
    with stay.arranged(layout) as folder:
        schedd = observe(layout).running_now(follower.schedd)
        ad_text = _ad_text(schedd, follower, job)
        ad = Ad.from_lines(ad_text)
        if not advice.can_be_visited(ad):
            raise JobError(
                f"Job {name} is not in the vanilla or the container universe.",
                remedy="Name one that is, such as a DAG's node."
                f" `{layout.command('jobs')} --all` lists the jobs.",
            )
        copy = description.describe(ad_text, folder, _input_check(follower, job, ad), schedd.tools)
        try:
            return _Visit(schedd, name, folder, copy, args).run()
        except EOFError:  # of the terminal
            return 128 + signal.SIGHUP


def _ad_text(schedd: Schedd, follower: Follower, job: JobId) -> str:
    """The queue comes first, because a job that leaves it is then in the history."""
    if job not in follower.results:
        if text := schedd.ad_texts([job], _ANSWER_SECONDS).get(job):
            return text
        follower.follow()
    if job in follower.results and (ad := result.artifacts(follower.results[job]).ad).is_whole:
        return ad.text
    raise JobError(
        f"Job {schedd.prefix}{job} is in neither the queue nor the history.",
        ["It has not been made yet, or the pool keeps no history."],
    )


def _input_check(follower: Follower, job: JobId, ad: Ad) -> InputCheck:
    schedd = follower.schedd
    started = ad.integer("JobCurrentStartExecutingDate")
    kind, moment = ("execute", "started") if started else ("submit", "was submitted")
    if observe(schedd.layout).spec.has_fast_clock:
        log.warning("On a fast clock, it is not known whether the job's inputs have changed.")
        return InputCheck(schedd.layout, None, moment)
    since = (started or ad.integer("QDate")) + 1.0  # an ad has whole seconds
    for event in follower.events() if schedd.keeps_events else ():
        if event.kind == kind and event.job == f"{schedd.prefix}{job}":
            since = event.time.timestamp() + 0.001  # and an event has milliseconds
    return InputCheck(schedd.layout, since, moment)


class _Visit:
    def __init__(
        self, schedd: Schedd, name: str, folder: Path, copy: Description, args: Sequence[str]
    ) -> None:
        self._schedd, self._layout = schedd, schedd.layout
        self._name, self._folder, self._copy, self._args = name, folder, copy, args
        self._events = events.cursor(str(folder / description.EVENTS))

    def run(self) -> int:
        with self._listening() as listener:
            slot = self._wait_for_a_slot(listener, self._submit())
        with slot, slot.makefile("rb") as messages:
            answer = self._answer(**json.loads(messages.readline()))
            with terminal.streams() as streams:
                socket.send_fds(slot, [b"."], streams.descriptors)
                slot.sendall(json.dumps(answer).encode() + b"\n")
                return self._attend(streams)

    @contextlib.contextmanager
    def _listening(self) -> Iterator[socket.socket]:
        with socket.socket(socket.AF_UNIX) as listener:
            folder = os.open(self._folder, os.O_PATH)  # a socket's path may have only 107 bytes
            try:
                listener.bind(f"/proc/self/fd/{folder}/{visit.SOCKET}")
            finally:
                os.close(folder)
            listener.listen()
            listener.settimeout(_ASK_EVERY)
            yield listener

    def _submit(self) -> int:
        """Returns the visit's cluster."""
        library = os.path.join(setup.directory(str(self._layout.root)), "lib")
        program = shlex.join(processes.python_command(visit.__name__, packages=library))
        path_shims.write_script(self._folder / visit.ENTRANCE, f'exec {program} "$0" "$@"\n')
        file = self._folder / "visit.sub"
        file.write_bytes(os.fsencode(self._copy.text()))
        done = self._schedd.tools.run("condor_submit", "-terse", file, cwd=self._folder)
        if done.returncode:
            complaint = filter(None, (done.stderr + done.stdout).splitlines())
            raise JobError(f"HTCondor refused a copy of job {self._name}.", complaint)
        return int(done.stdout.partition(".")[0])

    def _wait_for_a_slot(self, listener: socket.socket, cluster: int) -> socket.socket:
        told, waited, sightings = False, Deadline(None), Sightings()
        while True:
            with contextlib.suppress(TimeoutError):
                return listener.accept()[0]
            if (status := self._exit_status()) is not None:
                raise JobError(
                    f"The slot for job {self._name} ended with status {status} before any shell.",
                    remedy="Check the pool's USER_JOB_WRAPPER and SINGULARITY.",
                )
            began, daemons = waited.elapsed, observe(self._layout).require_running().daemons
            jobs = self._schedd.queued(f"ClusterId == {cluster} && JobStatus <= 2")
            groups = queued.group_jobs(daemons, self._schedd, jobs, {}, _ANSWER_SECONDS)
            sightings.note((group.reason for group in groups), began, waited.elapsed)
            for group in groups:
                sentence, details, remedy = words.describe(group.reason, self._layout)
                if isinstance(group.reason, reasons.Unmatchable):
                    sentence = f"it {sentence}."
                if sightings.has_lasted(group.reason):
                    raise JobError(f"Job {self._name} can get no slot: {sentence}", details, remedy)
                if jobs[0].wants_slot and waited.elapsed > 3 * _ASK_EVERY and not told:
                    log.warning("%s Ctrl-C gives up.", sentence[0].upper() + sentence[1:])
                    told = True

    def _answer(self, arguments: list[str], in_place: bool) -> dict[str, object]:
        """The slot tells the job's arguments, and whether it runs in the submitter's directory."""
        copy = self._copy
        program, stdin = copy.program, copy.stdin
        if copy.sent:
            program = [os.path.join(".", program[0] if in_place else os.path.basename(program[0]))]
        if not in_place:
            stdin = os.path.basename(stdin)
        command = shlex.join([*program, *arguments]) + (f" < {shlex.quote(stdin)}" if stdin else "")
        # A rehearsal's pool has its seal and its working copy already, and seals cannot be nested.
        is_sealed = self._schedd.settings.is_sealed
        seal = processes.python_command("personalpool.seal.in_a_copy")
        if self._args:
            script, words = 'exec "$@"', list(self._args)
        else:
            place = "a copy of the directory" if in_place else "a new sandbox"
            _say(f"This is {place} of job {self._name}. No file is sent back, and `exit` leaves.")
            _say(f"The job's command is:\n  {command}")
            into_history = f"history -s -- {shlex.quote(command)}; unset PROMPT_COMMAND"
            script, words = _SHELL, [f"job {self._name}$ ", into_history]
        if os.isatty(terminal.STDIN) and "TERM" in os.environ:
            script = f"export TERM={shlex.quote(os.environ['TERM'])}\n{script}"
        return {
            "argv": ["/bin/sh", "-c", script, "pool debug", *words],
            "executable": program[0] if copy.sent else "",
            "environment": copy.environment,
            "seal": seal if in_place and not is_sealed else [],
        }

    def _attend(self, streams: terminal.Streams) -> int:
        next_look = Deadline(_ASK_EVERY)
        try:
            while (status := self._exit_status()) is None:
                streams.relay(_LOOK_EVERY)
                if next_look.passed:
                    observe(self._layout).require_running()
                    next_look = Deadline(_ASK_EVERY)
            return status
        finally:
            last_words = Deadline(_LAST_WORDS_SECONDS)
            with contextlib.suppress(OSError, EOFError):
                while streams.relay(0) and not last_words.passed:
                    pass

    def _exit_status(self) -> int | None:
        """As a shell gives it. Raises `JobError` if the visit has ended in another way."""
        for _, event in events.read(self._events):
            if event.kind == "terminate":
                number = event.get("TerminatedBySignal")
                return int(event["ReturnValue"] if number is None else 128 + number)
            if event.kind == "hold":
                raise JobError(f"The copy of job {self._name} was held.", [event["HoldReason"]])
            if event.kind in ("remove", "lost"):
                details = filter(None, [event.get("Reason")])
                raise JobError(f"The copy of job {self._name} has lost its slot.", details)
        return None


def _say(text: str) -> None:
    """A job's arguments may have characters that a terminal would obey."""
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text), file=sys.stderr, flush=True)
