"""A schedd: its queue, its history and its event log."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from personalpool.htcondor import bindings, events, history, queue, usage
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.cursor import Cursor
from personalpool.htcondor.daemon import FROZEN_PROCD, PoolDaemon
from personalpool.htcondor.ids import IDS_PER_CALL, JobId, Selection
from personalpool.htcondor.queue import Factory, Queued
from personalpool.keeper import daemons
from personalpool.store import directory
from personalpool.system import processes, storage
from personalpool.system.processes import Process

_HISTORY_SECONDS = 300
_AD_BYTES = 2**16
_ASKED = ("JobMaxVacateTime", "KillSigTimeout", "PersonalPoolVacateAsked")  # see fast-clock.conf
_MOST_SECONDS_TO_LEAVE = 600  # see speed.conf


class Bookmark(NamedTuple):
    """A place in a schedd's event log and history, and in the measurements of the pool's jobs."""

    events: Cursor
    history: Cursor
    usage: Cursor

    def copy(self) -> Bookmark:
        return Bookmark(self.events.copy(), self.history.copy(), self.usage.copy())


class Schedd(PoolDaemon):
    """Whatever asks the daemon raises `NoAnswerError` if that fails. Its files need no daemon."""

    @property
    def prefix(self) -> str:
        """What its jobs' ids begin with."""
        return "" if self.key == "SCHEDD" else f"{self.name}#"

    def submitted(self, global_job_id: str) -> bool:
        """Whether a job, as a slot names it, may be one of its own."""
        own = self.name or Ad.from_lines(self._advertised()).text("Name")
        return not (own and global_job_id) or global_job_id.startswith(f"{own}#")

    def _advertised(self) -> str:
        return storage.tail(self.settings.ad_file(self.key), _AD_BYTES).decode(errors="replace")

    def client(self) -> Any:
        """A stock `htcondor2.Schedd`."""
        return bindings.schedd(*self.await_address(), self.settings.for_clients)

    def freezes(self) -> list[str]:
        """Those that stall a submission. A schedd with new jobs looks up the negotiator."""
        effects = {
            self.key: f"The {self.label} is frozen.",
            "COLLECTOR": "The collector is frozen, and the schedd waits for it.",
            "PROCD": FROZEN_PROCD,
        }
        return [effects[key] for key in daemons.frozen(self._record) if key in effects]

    def shadows(self, jobs: Collection[JobId]) -> list[Process]:
        """Those that may look after these running jobs.

        A shadow's arguments name only its first job, so if a job is not named, it is all of them.
        """
        process, names = self.process, set(map(str, jobs))
        children = processes.children(process.pid) if process else []
        shadows = [child for child in children if child.program == "condor_shadow"]
        named = [shadow for shadow in shadows if names & set(shadow.argv)]
        return named if len(named) >= len(names) else shadows

    # Its files

    @property
    def queue_file(self) -> Path:
        """A config that was written but never started may name a file that is not the queue."""
        configured = Path(self.settings.queue_file(self.key) or self.layout.queue_file)
        return configured if configured.exists() or self.prefix else self.layout.queue_file

    @property
    def keeps_events(self) -> bool:
        return bool(self.settings.event_log(self.key))

    @property
    def keeps_history(self) -> bool:
        return bool(self.settings.history_file(self.key))

    def beginning(self) -> Bookmark:
        return Bookmark(
            events.cursor(self.settings.event_log(self.key)),
            history.cursor(self.settings.history_file(self.key)),
            usage.cursor(self.settings.log_dir),
        )

    def now(self) -> Bookmark:
        """For the jobs that have not ended yet. They may have been measured already."""
        start = self.beginning()
        return Bookmark(start.events.skip_to_end(), start.history.skip_to_end(), start.usage)

    def before_next_job(self) -> Bookmark:
        """For the jobs that have not been submitted yet."""
        return Bookmark(*(cursor.skip_to_end() for cursor in self.beginning()))

    def stored_counts(self) -> Counter[str]:
        with directory.explaining_errors(self.layout):
            return queue.stored_counts(self.queue_file)

    def next_cluster(self) -> int:
        with directory.explaining_errors(self.layout):
            return queue.next_cluster(self.queue_file)

    # Asking it

    def query(
        self, constraint: str, attributes: Iterable[str], *flags: str, timeout: float = 30
    ) -> list[Ad]:
        """Everyone's jobs that satisfy `constraint`."""
        selection = (*flags, "-allusers", "-constraint", constraint)
        return self.tools.ads("condor_q", *selection, attributes=attributes, timeout=timeout)

    def count(self, constraint: str, timeout: float = 30) -> int:
        totals = self._condor_q("-totals", "-constraint", constraint, timeout=timeout)
        found = re.search(r"Total for query: (\d+)", totals)
        return int(found[1]) if found else 0

    def queued(self, constraint: str, *flags: str, timeout: float = 30) -> list[Queued]:
        ads = self.query(constraint, queue.QUEUED_ATTRIBUTES, *flags, timeout=timeout)
        return sorted(map(Queued.from_ad, ads))

    def with_nodes(self, selection: Selection, timeout: float = 30) -> list[Queued]:
        """The selected jobs, and the nodes of any DAG among them, in job order."""
        return queue.with_nodes(self.queued(selection.constraint, timeout=timeout), selection)

    def seconds_to_leave(self, selection: Selection, timeout: float = 30) -> int:
        """The longest time that one of these jobs has asked for, to leave its slot."""
        asking = f"({selection.constraint}) && (JobMaxVacateTime ?: KillSigTimeout) isnt undefined"
        ads = self.query(asking, ["ClusterId", "ProcId", *_ASKED], timeout=timeout)
        own = (ad for ad in ads if JobId.from_ad(ad) in selection)
        asked = max((ad.integer(name) for ad in own for name in _ASKED), default=0)
        return min(asked, _MOST_SECONDS_TO_LEAVE)

    def factories(self, selection: Selection, timeout: float) -> dict[int, Factory]:
        ads = self.query(
            selection.constraint, queue.FACTORY_ATTRIBUTES, "-factory", timeout=timeout
        )
        return {ad.integer("ClusterId"): Factory.from_ad(ad) for ad in ads}

    def staying(self, selection: Selection, timeout: float) -> list[str]:
        """The ads of ended jobs that stay in the queue, and so are not in the history yet."""
        ended = f"({selection.constraint}) && member(JobStatus, {{3, 4}}) && LeaveJobInQueue"
        listing = self._condor_q("-constraint", ended, "-long", timeout=timeout)
        return [text for text in listing.split("\n\n") if text.strip()]

    def ad_texts(self, jobs: Collection[JobId], timeout: float) -> dict[JobId, str]:
        """As `classads`, with each ad as lines of `Name = expression`."""
        if not jobs:
            return {}
        wanted = Selection(jobs=frozenset(jobs))
        texts = self._condor_q(*_naming(wanted), "-long", timeout=timeout).split("\n\n")
        by_id = {JobId.from_ad(Ad.from_lines(text)): text for text in texts}
        return {job: text for job, text in by_id.items() if job in wanted}

    def classads(self, jobs: Collection[JobId], timeout: float = 30) -> dict[JobId, Any]:
        """The whole ads of those of `jobs` that are still in the queue."""
        if not jobs:
            return {}
        wanted = Selection(jobs=frozenset(jobs))
        ads = bindings.parse_ads(self._condor_q(*_naming(wanted), "-long:new", timeout=timeout))
        return {job: ad for ad in ads if (job := JobId.from_ad(Ad.evaluating(ad))) in wanted}

    def search_history(self, constraint: str, most_read: int) -> list[JobId]:
        search = ("-constraint", constraint, "-scanlimit", str(most_read))
        ads = self.tools.ads(
            "condor_history", *search, attributes=("ClusterId", "ProcId"), timeout=_HISTORY_SECONDS
        )
        return [JobId.from_ad(ad) for ad in ads]

    def peek(self, job: JobId, stream: str, timeout: float, *, as_a_file: bool) -> str:
        """The end of a running job's "stdout" or "stderr", or of its file of that name."""
        which = ["-no-stdout", "-stderr", str(job)] if stream == "stderr" else [str(job)]
        if as_a_file:
            which = ["-no-stdout", str(job), stream]
        return self.tools.output("condor_tail", *which, timeout=timeout)

    def _condor_q(self, *arguments: str, timeout: float) -> str:
        return self.tools.output("condor_q", "-allusers", *arguments, timeout=timeout)

    # Telling it

    def act(self, selection: Selection, tool: str, *flags: str, timeout: float) -> None:
        """Run condor_rm or one of its kin. That a job has ended meanwhile is no error."""
        for ids in selection.arguments():
            self.tools.run(tool, *flags, *ids, timeout=timeout)

    def edit(self, selection: Selection, expressions: dict[str, str]) -> None:
        pairs = [word for pair in expressions.items() for word in pair]
        for ids in selection.arguments():
            self.tools.output("condor_qedit", *ids, *pairs)

    def enable_users(self) -> None:
        disabled = self.tools.output("condor_qusers", "-constraint", "!Enabled", "-af", "User")
        for user in disabled.split():
            self.tools.output("condor_qusers", "-enable", user)


def _naming(wanted: Selection) -> list[str]:
    """Arguments for one call of condor_q, which may then list other jobs too."""
    few = len(wanted.jobs) <= IDS_PER_CALL
    return next(wanted.arguments()) if few else ["-constraint", wanted.constraint]


class Clients(Mapping[str, Any]):
    """Each is made when it is asked for, so that one schedd's outage does not hide the others."""

    def __init__(self, schedds: Iterable[Schedd]) -> None:
        self._schedds = {schedd.name: schedd for schedd in schedds if schedd.name}

    def __getitem__(self, name: str) -> Any:
        return self._schedds[name].client()

    def __contains__(self, name: object) -> bool:
        return name in self._schedds

    def __iter__(self) -> Iterator[str]:
        return iter(self._schedds)

    def __len__(self) -> int:
        return len(self._schedds)

    def __repr__(self) -> str:
        return f"<schedds: {', '.join(self)}>"
