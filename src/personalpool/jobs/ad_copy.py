"""From a job's ad to a submit description for the same work, as a retry and a visit need."""

from __future__ import annotations

import functools
import json
import re
import urllib.parse
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import EARLIER_TRIES
from personalpool.htcondor.tools import Tools

Attributes = dict[str, str]  # each with its expression, in the old syntax


def names_pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


# A job may have any attribute, so a copy has all but these.
_OF_ONE_JOB = names_pattern(
    # Who the job is, which the schedd decides.
    r"ClusterId|ProcId|GlobalJobId|Owner|User|OsUser|QDate|MyType|TargetType|AuthToken\w+",
    r"x509UserProxy\w+|TotalSubmitProcs|JobMaterialize\w+|JobSet\w+|AutoCluster\w+",
    r"ServerTime|Submit(Version|Method)|JobSubmitMethod|Condor(Version|Platform)|SUBMIT_\w+",
    rf"DAGManJobId|DAGManNodes\w+|SubmitEvent\w+|PersonalPool(Run|Command)|{EARLIER_TRIES}",
    # What became of it.
    r"(Initial)?JobStatus|EnteredCurrentStatus|CompletionDate|InitialWaitDuration",
    r"Exit(Code|Signal|Status|BySignal|Reason)|SpooledOutputFiles|Std(out|err)Mtime",
    r"(Hold|Release|Remove|Vacate|Requeue)Reason\w*|JobCoreDumped|TerminationPending|ToE",
    r"Last(Job|Match|Rej|Remote|Public|Hold|Release|Vacate|Suspension|Shadow|Ckpt)\w+",
    r"Num(Job|Shadow)(Starts|Matches|Completions|Reconnects|Exceptions)|TotalSuspensions",
    r"Num(Holds|Vacates|Ckpts|Restarts|SystemHolds|(In|Out)putTransfer)\w*",
    r"Job(Current|Last|Finished|Disconnected)\w+|Job(StartDate|RunCount)|FirstJobMatchDate",
    r"Remote(Host|Pool|SlotID|SysCpu|UserCpu|WallClockTime)|Startd\w+|StarterIpAddr",
    r"(Public)?ClaimIds?|ShadowBday|(Current|OrigMax)Hosts|MATCH_\w+|Chirp\w+|Stage(In|Out)\w+",
    r"(Cumulative|Committed)(Slot|Suspension|Transfer)?Time|CumulativeRemote(Sys|User)Cpu",
    r"Activation\w*Duration|Transferring(In|Out)put\w*|\w+Provisioned|AssignedGPUs",
    r"Transfer(In|Out)(Started|Finished|Queued)|Transfer(In|Out)putStats|Bytes(Sent|Recvd)",
)
_ATTRIBUTE = re.compile(r"^(\w+) = (.*)", re.MULTILINE)
_MACRO = re.compile(r"(?<!\$)\$(?=\w*\()")  # condor_submit leaves $$(...) for the match
_OLD_SYNTAX = {"Args": "arguments = old", "Env": "env = old=old"}
_STRING_OR_NAME = re.compile(r'"(?:\\.|[^"\\])*"|(?<![\w.])(?:MY\.)?([A-Za-z_]\w*)', re.IGNORECASE)
_AT_THE_MATCH = re.compile(r"\$\$\(\[(.*?)\]\)")
_COPY_RULE = re.compile(r"^\s*COPY\s+(\w+)\s+(\w+)\s*$", re.MULTILINE | re.IGNORECASE)
_NAMES_REMEMBERED = 4096
NO_ENVIRONMENT = "A command's environment is not stored. It gets what `pool run` would give it now."


class RecordedCommand(NamedTuple):
    """What a job of `run_job` keeps in its ad. Its script and environment end with it."""

    args: list[str]
    cwd: str
    inputs: list[str]


def parse(ad_text: str) -> Attributes:
    """`ad_text` has a line of `Name = expression` for each attribute."""
    return dict(_ATTRIBUTE.findall(ad_text))


def before_spooling(attributes: Attributes) -> Attributes:
    """With the paths that a spooled job was sent from."""
    spooled = (name for name in attributes if name.startswith("SUBMIT_"))
    restored = {name.removeprefix("SUBMIT_"): attributes[name] for name in spooled}
    # Its directory in the spool was a sandbox. The one that it was sent from is not.
    if "Iwd" in restored and attributes.get("ShouldTransferFiles") == '"IF_NEEDED"':
        restored["ShouldTransferFiles"] = '"YES"'
    return attributes | restored


def saved_by_transforms(tools: Tools) -> dict[str, str]:
    """For each attribute that a job transform copies before it changes it, the copy's name."""
    rules = tools.output("condor_config_val", "-dump", "JOB_TRANSFORM_")
    return dict(_COPY_RULE.findall(rules))


def before_transforms(attributes: Attributes, saved: Mapping[str, str]) -> Attributes:
    """The transforms will apply to a copy too. `saved` is from `saved_by_transforms`."""
    originals = {name: attributes[copy] for name, copy in saved.items() if copy in attributes}
    copies = set(saved.values())
    return {name: value for name, value in attributes.items() if name not in copies} | originals


def of_the_work(attributes: Attributes) -> Attributes:
    """Those that say what to run, and not who the job was or what became of it."""
    return {name: value for name, value in attributes.items() if not _is_of_one_job(name)}


@functools.lru_cache(_NAMES_REMEMBERED)
def _is_of_one_job(name: str) -> bool:
    return bool(_OF_ONE_JOB.fullmatch(name))


def with_numbers(attributes: Attributes, numbers: Mapping[str, str]) -> Attributes:
    """With a number for each reference to one of `numbers`, like ProcId, also inside $$([...])."""
    by_lower_name = {name.lower(): value for name, value in numbers.items()}
    mention = names_pattern(*numbers)

    def with_number(token: re.Match[str]) -> str:
        if token[1]:
            return by_lower_name.get(token[1].lower(), token[0])
        return _AT_THE_MATCH.sub(lambda inner: f"$$([{resolved(inner[1])}])", token[0])

    def resolved(expression: str) -> str:
        return _STRING_OR_NAME.sub(with_number, expression)

    return {
        name: resolved(value) if mention.search(value) else value
        for name, value in attributes.items()
    }


def recorded_command(ad: Ad) -> RecordedCommand | None:
    """None if it was very long, or is from an earlier release."""
    if not (text := ad.text("PersonalPoolCommand")):
        return None
    record = json.loads(urllib.parse.unquote(text))
    return RecordedCommand(record["args"], record["cwd"], record["inputs"])


def description(attributes: Attributes, from_items: Iterable[str] = ()) -> str:
    """It has no queue statement. condor_submit gives way to each attribute that is set by name.

    Each attribute in `from_items` gets its value from the item variable that `variable` names.
    """
    values = {name: escaped(expression) for name, expression in attributes.items()}
    values |= {name: f"$({variable(name)})" for name in from_items}
    lines = ["executable = /bin/sh", "transfer_executable = false"]
    # Or it would add the attribute of the new syntax, empty, which wins over the old one.
    lines += [line for name, line in _OLD_SYNTAX.items() if name in attributes]
    lines += [f"MY.{name} = {value}" for name, value in values.items()]
    return "".join(f"{line}\n" for line in lines)


def variable(attribute: str) -> str:
    return f"PersonalPoolItem{attribute}"


def escaped(expression: str) -> str:
    """So that condor_submit takes none of it for a macro."""
    return _MACRO.sub("$(DOLLAR)", expression)


def quoted(text: object) -> str:
    """In the old syntax, which condor_submit reads, only a quote is escaped."""
    return '"' + str(text).replace('"', '\\"') + '"'
