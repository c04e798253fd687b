"""A description as it is tried here: without what only the site has, and with only some jobs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from personalpool.jobs.submit import description
from personalpool.spec.pool_spec import PoolSpec
from personalpool.workfiles.submit import Statement, SubmitFile, canonical
from personalpool.workfiles.text import save

_Item = TypeVar("_Item")
# Each becomes an attribute that the job wrapper acts on.
_FOR_THE_GUARD = {
    canonical(command): attribute
    for attribute, commands in {
        "PersonalPoolServices": ("use_oauth_services", "use_oauth_service", "+OAuthServicesNeeded"),
        "PersonalPoolToken": ("use_scitokens", "use_scitoken", "scitokens_file"),
        "PersonalPoolProxy": ("use_x509userproxy",),
        "PersonalPoolProxyFile": ("x509userproxy", "+x509userproxy"),
        "PersonalPoolKerberos": ("+SendCredential", "send_credential"),
        # HTCondor 23 and 25.0 lack these.
        "PersonalPoolRetryMemory": ("retry_request_memory", "retry_request_memory_max"),
        "PersonalPoolRetryDisk": ("retry_request_disk", "retry_request_disk_max"),
    }.items()
    for command in commands
}
_HANDLES = "PersonalPoolHandles"  # a macro that collects them, each like `box*read`
_OAUTH_HANDLE = re.compile(
    r"([\w.-]+?)_oauth_(?:permissions|resource|options)(?:_([\w.-]+))?", re.IGNORECASE
)
# A factory's jobs would be made out of sight, and nobody wants mail from a rehearsal.
_DROPPED = re.compile(
    r"retryrequest\w+increase|maxmaterialize|maxidle|materializemaxidle|notification|notifyuser"
)


def changes(source: SubmitFile, spec: PoolSpec) -> dict[Statement, str]:
    """The statements to replace. Each keeps its line."""
    found = {}
    for each in source.statements:
        if spec.tokens and "oauth" in each.key:
            continue
        if handle := _OAUTH_HANDLE.fullmatch(each.name):
            found[each] = f"{_HANDLES} = $({_HANDLES}) {handle[1]}*{handle[2] or ''}"
        elif (attribute := _FOR_THE_GUARD.get(each.key)) or _DROPPED.fullmatch(each.key):
            value = re.sub(r'["\\]', "", each.value)
            is_asked_for = attribute and value.lower() not in ("", "false", "no")
            if attribute == "PersonalPoolServices":
                value += f";$({_HANDLES})"
            found[each] = f'MY.{attribute} = "{value}"' if is_asked_for else ""
    return found


def with_stand_ins(text: str, spec: PoolSpec) -> str:
    """With local paths for the site's, which condor_submit and the shadow would look for here."""
    paths = {prefix.rstrip("/"): local for prefix, local in spec.path_stand_ins.items()}
    if not paths:
        return text
    prefixes = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w/.)])({prefixes})(?![\w.-])")

    def in_a_line(line: re.Match[str]) -> str:
        is_for_the_job = re.match(r"\s*(arg|env|\S*image)\w*\s*=", line[0], re.IGNORECASE)
        return line[0] if is_for_the_job else pattern.sub(lambda each: paths[each[1]], line[0])

    return re.sub(".+", in_a_line, text)


def spread(items: Sequence[_Item], count: int) -> list[_Item]:
    """That many, evenly from the first to the last."""
    if len(items) <= count:
        return list(items)
    return [items[round(n * (len(items) - 1) / max(1, count - 1))] for n in range(count)]


def queue_of(rows: Sequence[Mapping[str, str]], items_file: Path) -> str:
    """A queue statement with a job for each row of macros. They win over `$(Process)` too."""
    if not rows:
        return "queue 0"
    columns, text = description.table(rows)
    return description.separators(text) + f"queue {columns} from {save(items_file, text)}"
