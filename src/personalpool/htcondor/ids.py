"""Job ids, and sets of jobs that are named by them."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from personalpool.errors import OptionError
from personalpool.htcondor.ads import Ad
from personalpool.slot.job import NO_VISIT

# On 25, a tool that is given 398 ids or more matches nothing, and exits 0.
IDS_PER_CALL = 200
EARLIER_TRIES = "PersonalPoolEarlierTries"  # an attribute of each retry: see tries.py


class JobId(NamedTuple):
    cluster: int
    proc: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"

    @classmethod
    def from_ad(cls, ad: Ad) -> JobId:
        return cls(ad.integer("ClusterId"), ad.integer("ProcId"))


def abbreviate(names: Sequence[object], most: int = 10, total: int | None = None) -> str:
    """`total` is their number, if `names` are only the first."""
    shown = [str(name) for name in names[:most]]
    rest = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {rest} more" if rest > 0 else "")


@dataclass(frozen=True)
class Selection:
    """Whole clusters and single jobs, or else every job from the cluster `first` on."""

    clusters: frozenset[int] = frozenset()
    jobs: frozenset[JobId] = frozenset()
    first: int | None = None

    @classmethod
    def parse(cls, ids: Iterable[str | int]) -> Selection:
        clusters, jobs = set(), set()
        for id in ids:
            found = re.fullmatch(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?", str(id).strip())
            if not found or isinstance(id, float):  # as a float, 12.10 would be 12.1
                raise OptionError(
                    f"{id!r} is not a job id.",
                    remedy='Give text like "12.0", or a cluster like 12.',
                )
            if found[2] is None:
                clusters.add(int(found[1]))
            else:
                jobs.add(JobId(int(found[1]), int(found[2])))
        return cls(frozenset(clusters), frozenset(jobs))

    def __contains__(self, job: JobId) -> bool:
        return self.has_all_of(job.cluster) or job in self.jobs

    def has_all_of(self, cluster: int) -> bool:
        return cluster in self.clusters if self.first is None else cluster >= self.first

    def has_some_of(self, cluster: int) -> bool:
        return self.has_all_of(cluster) or cluster in self._named_clusters

    @functools.cached_property
    def _named_clusters(self) -> frozenset[int]:
        return self.clusters | {job.cluster for job in self.jobs}

    @property
    def constraint(self) -> str:
        """True of these jobs, their retries and their DAGs' nodes, and perhaps of some others."""
        if self.first is not None:
            # A DAG that was submitted earlier keeps its later nodes.
            later = f"ClusterId >= {self.first} && (DAGManJobId < {self.first}) =!= true"
            return f"{later} && {NO_VISIT}"
        numbers = self._named_clusters
        if not numbers:
            return "false"
        may_come_later = f"DAGManJobId isnt undefined || {EARLIER_TRIES} isnt undefined"
        return f"ClusterId >= {min(numbers)} && (ClusterId <= {max(numbers)} || {may_come_later})"

    def arguments(self) -> Iterator[list[str]]:
        """What names exactly these jobs to condor_rm and its kin, one list for each call."""
        if self.first is not None:
            yield ["-constraint", self.constraint]
        names = [*map(str, sorted(self.clusters)), *map(str, sorted(self.jobs))]
        for start in range(0, len(names), IDS_PER_CALL):
            yield names[start : start + IDS_PER_CALL]


def by_schedd(ids: Iterable[str | int]) -> dict[str | None, list[str | int]]:
    """Ids like "ap2#12.0", without their schedd's name. Those that have none are under None."""
    found: dict[str | None, list[str | int]] = {}
    for id in ids:
        name, _, rest = id.strip().rpartition("#") if isinstance(id, str) else ("", "", id)
        found.setdefault(name or None, []).append(rest)
    return found


EVERY_JOB = Selection(first=0)
