"""What it means for the verdict that the seal kept the work from doing something."""

from __future__ import annotations

import os
from collections.abc import Iterator

from personalpool.seal import plan as plans
from personalpool.seal.paths import SCRATCH
from personalpool.seal.plan import Attempt
from personalpool.sites.findings import Finding, marked_as_lack
from personalpool.sites.places import in_file
from personalpool.sites.rehearse.runs import JobRun
from personalpool.slot.setup import is_within
from personalpool.workfiles.text import WorkFile

# A finding of another kind may be only the consequence of a refusal.
CERTAIN_KINDS = ("host-file", "memory", "disk", "run-time", "refused", "requirements")
_MOST_NAMED = 5


class Refusals:
    """Those of one job or, with no `run`, of the programs on the access point."""

    def __init__(self, attempts: list[Attempt], run: JobRun | None, *, has_failed: bool) -> None:
        self._run, self._has_failed = run, has_failed
        self._connections = _of_kind(attempts, plans.CONNECTION)
        self._unsupported = _of_kind(attempts, plans.UNSUPPORTED)
        writes = _of_kind(attempts, plans.REFUSED_WRITE)
        # Programs try to keep caches and settings in the home directory, and do without.
        self._caches = [each for each in writes if "/." in each.target and not has_failed]
        writes = [each for each in writes if each not in self._caches]
        redirected = _of_kind(attempts, plans.REDIRECTED_WRITE)
        self._not_at_the_site = [each for each in (*writes, *redirected) if self._site_lacks(each)]
        self._writes = [each for each in writes if each not in self._not_at_the_site]

    def _site_lacks(self, attempt: Attempt) -> bool:
        run, path = self._run, attempt.target
        if not run or not any(is_within(path, folder) for folder in run.seen.get("hidden", ())):
            return False
        served = map(os.path.realpath, run.setup.stand_ins.values())
        is_there = any(is_within(path, folder) for folder in (*run.site.shared, *served))
        return not is_there and not _is_a_temporary_file(path)

    def host_files(self) -> Iterator[Finding]:
        """These hold at the site too."""
        for attempt in self._not_at_the_site[:1]:
            assert self._run
            path = attempt.target
            cause = f"The job tried to change {path}, which is on this machine and not the site's."
            remedy = "Write it in the job's own directory."
            yield self._run.finding("host-file", cause, remedy, path, "executable")

    def lacks(self, source: WorkFile) -> Iterator[Finding]:
        """After any of these, it is not known what the work would do at the site."""
        kinds = (
            ("write", self._writes, "to write outside the work's directories:", _WRITE_REMEDY),
            ("network", self._connections if self._has_failed else [], "to reach", _NETWORK_REMEDY),
            ("seal", self._unsupported, "what the seal cannot follow:", _UNSEALED_REMEDY),
        )
        for kind, attempts, what, remedy in kinds:
            if attempts:
                cause = f"{attempts[0].program} tried {what} {_targets(attempts)}. It was refused."
                details = self._run.said if self._run else ()
                yield marked_as_lack(
                    in_file(source, kind, cause, remedy, "executable", details=details)
                )

    def unchecked(self) -> Iterator[str]:
        """Refusals after which the work went on."""
        if self._connections and not self._has_failed:
            yield (
                f"The connection of {self._connections[0].program} to"
                f" {_targets(self._connections)}, which was refused. --network allows it."
            )
        if self._caches:
            yield f"Writing to {_targets(self._caches)}, which was refused."


_WRITE_REMEDY = (
    "Write in the work's own directory. If the site has that path, serve it with --stand-in"
    " PREFIX=PATH, and the work gets a private copy."
)
_NETWORK_REMEDY = "If that does no harm, rehearse with --network."
_UNSEALED_REMEDY = "If the work can do no harm, rehearse with --unsealed."


def cannot_seal(source: WorkFile, why: str) -> Finding:
    cause = f"This machine cannot keep the work from changing your files: {why}."
    return marked_as_lack(in_file(source, "seal", cause, _UNSEALED_REMEDY))


def cannot_keep_uploads(source: WorkFile) -> Finding:
    cause = "An output goes to a URL, and HTCondor cannot run the plugin that would keep it here."
    remedy = "Set TMPDIR to a directory whose path has no space and no comma."
    return marked_as_lack(in_file(source, "url", cause, remedy, "://"))


def _of_kind(attempts: list[Attempt], kind: str) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.kind == kind]


def _is_a_temporary_file(path: str) -> bool:
    """One that the work itself has put into /tmp, which any machine has."""
    for folder in SCRATCH:
        if is_within(path, folder):
            return not os.path.lexists(os.path.join(folder, path[len(folder) + 1 :].split("/")[0]))
    return False


def _targets(attempts: list[Attempt]) -> str:
    names = dict.fromkeys(map(_target, attempts))
    return ", ".join(list(names)[:_MOST_NAMED]) + (" and more" if len(names) > _MOST_NAMED else "")


def _target(attempt: Attempt) -> str:
    if attempt.kind == plans.CONNECTION and attempt.target.endswith(f":{plans.DNS_PORT}"):
        return "a name server, to look up a host"
    return attempt.target
