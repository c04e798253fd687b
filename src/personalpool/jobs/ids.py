"""Job ids, and sets of jobs that are named by them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from personalpool.errors import OptionError

JobId = tuple[int, int]

_IDS_PER_CALL = 2000  # of a tool, whose command line is limited


def format_id(job: JobId) -> str:
    return f"{job[0]}.{job[1]}"


def abbreviate(names: Sequence[str], most: int = 10) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed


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
                jobs.add((int(found[1]), int(found[2])))
        return cls(frozenset(clusters), frozenset(jobs))

    def __contains__(self, job: JobId) -> bool:
        if self.first is not None:
            return job[0] >= self.first
        return job[0] in self.clusters or job in self.jobs

    @property
    def constraint(self) -> str:
        """True of these jobs and of their DAGs' nodes, and perhaps of some others."""
        if self.first is not None:
            return f"ClusterId >= {self.first}"
        numbers = self.clusters | {cluster for cluster, _ in self.jobs}
        if not numbers:
            return "false"
        below = f"ClusterId <= {max(numbers)} || DAGManJobId isnt undefined"
        return f"ClusterId >= {min(numbers)} && ({below})"

    def arguments(self) -> Iterator[list[str]]:
        """What names exactly these jobs to condor_rm and its kin, one list for each call."""
        if self.first is not None:
            yield ["-constraint", self.constraint]
        names = [*map(str, sorted(self.clusters)), *map(format_id, sorted(self.jobs))]
        for start in range(0, len(names), _IDS_PER_CALL):
            yield names[start : start + _IDS_PER_CALL]
