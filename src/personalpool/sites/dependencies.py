"""What a schedd's rules read and set, to tell which of them can be judged away from that schedd."""

from __future__ import annotations

import re
from collections.abc import Iterable

from personalpool.jobs.explain.expressions import references

# The schedd puts these into a job's ad as it queues the job. (SetSubmitTotalProcs and
# AddSessionAttributes, in HTCondor's qmgmt.cpp.)
_ADDED_BY_THE_SCHEDD = re.compile(
    r"TotalSubmitProcs|JobMaterialize\w+|GlobalJobId|OsUser|x509\w+|AuthToken\w+", re.IGNORECASE
)
# The schedd's own ad. (Manual: "Scheduler ClassAd attributes".)
_OF_THE_SCHEDD = re.compile(
    r"Total\w*(Jobs\w*|JobAds)|Num(Users|Owners|Projects|JobStartsDelayed|PendingClaims)"
    r"|MaxJobsRunning|(Recent)?(Jobs|Shadows|DaemonCore|DC|Stats)(?-i:[A-Z])\w*|Autoclusters"
    r"|MonitorSelf\w+|Detected\w+|TransferQueue\w+|FileTransfer(Up|Down)load\w+|JobQueueBirthdate"
    r"|Start(Local|Scheduler)Universe|Daemon\w+Time|Name|Machine|MyAddress|MyCurrentTime"
    r"|CollectorHost|ScheddIpAddr|CondorVersion|CondorPlatform|VirtualMemory",
    re.IGNORECASE,
)
_STATEMENT = re.compile(
    r"^\s*(?:(?:(?:EVAL)?(?:SET|DEFAULT)|DELETE)\s+(\S+)|COPY\s+\S+\s+(\S+)|RENAME\s+(\S+)\s+(\S+))",
    re.IGNORECASE | re.MULTILINE,
)
# A transform may also be a ClassAd, like [ set_A = 1; copy_B = "C" ].
_OLD_STATEMENT = re.compile(
    r'\b(?:(?:eval_)?set|delete)_(\w+)\s*=|\bcopy_\w+\s*=\s*"(\w+)"', re.IGNORECASE
)
_INCLUDE = re.compile(r"^\s*(include|use)\b[^=\n]*:", re.IGNORECASE | re.MULTILINE)
_OWN_ATTRIBUTE = re.compile(r"\$\w*\(MY\.(\w+)", re.IGNORECASE)
_SCHEDD_SCOPE = re.compile(r"\bSCHEDD\.\w", re.IGNORECASE)
_JOB_SCOPE = re.compile(r"\bJOB\.", re.IGNORECASE)


class UnknownAttributes:
    """The attributes of a job that may have other values at the site's schedd than here."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._includes_all = False

    def add(self, names: Iterable[str]) -> None:
        self._names.update(name.lower() for name in names)

    def add_those_set_by(self, transform: str) -> None:
        statements = (*_STATEMENT.findall(transform), *_OLD_STATEMENT.findall(transform))
        names = [name for statement in statements for name in statement if name]
        self.add(names)
        # With a pattern, a macro or an include, it may set any attribute.
        if _INCLUDE.search(transform) or not all(name.isidentifier() for name in names):
            self._includes_all = True

    def are_read_by(self, rule: str) -> bool:
        names = [name for _, name in references(_JOB_SCOPE.sub("", rule))]
        names += _OWN_ATTRIBUTE.findall(rule)  # these count within quotes too
        return any(
            self._includes_all
            or name.lower() in self._names
            or _ADDED_BY_THE_SCHEDD.fullmatch(name)
            for name in names
        )


def reads_the_schedds_ad(requirement: str, schedd_attributes: Iterable[str]) -> bool:
    """In a submit requirement, MY is the schedd, and a bare name is looked up there first.

    `schedd_attributes` are those that the site adds with SCHEDD_ATTRS.
    """
    added = {name.lower() for name in schedd_attributes}
    return bool(_SCHEDD_SCOPE.search(requirement)) or any(
        scope == "my" or (not scope and (name.lower() in added or _OF_THE_SCHEDD.fullmatch(name)))
        for scope, name in references(requirement)
    )
