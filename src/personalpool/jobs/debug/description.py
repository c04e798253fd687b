"""From a job's ad to the submit description of a visit."""

from __future__ import annotations

import json
import logging
import os
import re
import socket
import urllib.parse
from dataclasses import dataclass, field
from pathlib import Path

from personalpool.errors import JobError
from personalpool.htcondor.ads import Ad
from personalpool.jobs.debug.inputs import InputCheck
from personalpool.jobs.run import launcher, sandbox
from personalpool.slot.job import VISIT
from personalpool.slot.visit import ENTRANCE

log = logging.getLogger(__name__)

EVENTS = "events"  # the visit's own log, in its folder

# A job may have any attribute, so a visit copies all but these.
_LEFT_OUT = re.compile(
    "|".join(
        [
            # Who the job is, which the schedd decides.
            r"ClusterId|ProcId|GlobalJobId|Owner|User|OsUser|QDate|MyType|TargetType|AuthToken\w+",
            r"x509UserProxy\w+|TotalSubmitProcs|JobMaterialize\w+|JobSet\w+|AutoCluster\w+",
            r"ServerTime|Submit(Version|Method)|JobSubmitMethod|Condor(Version|Platform)|SUBMIT_\w+",
            # What became of it.
            r"JobStatus|EnteredCurrentStatus|CompletionDate|Exit(Code|Signal|Status|BySignal|Reason)",
            r"(Hold|Release|Remove|Vacate|Requeue)Reason\w*|JobCoreDumped|TerminationPending|ToE",
            r"Last(Job|Match|Rej|Remote|Public|Hold|Release|Vacate|Suspension|Shadow|Ckpt)\w+",
            r"Num(Job|Shadow|Holds|Vacates|Ckpts|Restarts|SystemHolds|Input|Output)\w*",
            r"Job(Current|Last|Finished|Disconnected)\w+|Job(StartDate|RunCount)|FirstJobMatchDate",
            r"Remote(Host|Pool|SlotID|SysCpu|UserCpu|WallClockTime)|Startd\w+|StarterIpAddr",
            r"(Public)?ClaimIds?|ShadowBday|(Current|OrigMax)Hosts|MATCH_\w+|Chirp\w+|StageIn\w+",
            r"(Cumulative|Committed|Activation|Transferring)\w+|\w+Provisioned|Assigned\w+",
            r"Transfer(In|Out)(Started|Finished|Queued)|Transfer(In|Out)putStats|Bytes(Sent|Recvd)",
            # Where its results and its news go.
            r"Out|Err|In|(Stream|Transfer)(Out|Err|In)|SpooledOutputFiles|TransferOutputRemaps",
            r"Output(Destination|Directory)|\w*Checkpoint\w*|WantFTOnCheckpoint|SpoolOnEvict",
            r"DAGManJobId|DAGManNodes\w+|SubmitEvent\w+|JobAdInformationAttrs|JobNotification",
            # When it starts, ends and runs again. A site's transforms set their limits anew.
            r"(Periodic|OnExit)(Hold|Release|Remove|Vacate)\w*|TimerRemove|JobMaxRetries",
            r"Allowed(Job|Execute)Duration|Deferral\w+|Cron(Minute|Hour|DayOf\w+|Month)|IsNoopJob",
            r"LeaveJobInQueue|KeepClaimIdle|NextJobStartDelay|\w*KillSig|WantGracefulRemoval",
            r"PersonalPool(Run|Command)|ContainerServiceNames",
        ]
    ),
    re.IGNORECASE,
)
_MACRO = re.compile(r"(?<!\$)\$(?=\w*\()")  # condor_submit leaves $$(...) for the match
_OLD_SYNTAX = {"Args": "arguments = old", "Env": "env = old=old"}
_STRING_OR_NAME = re.compile(r'"(?:\\.|[^"\\])*"|(?<![\w.])(?:MY\.)?([A-Za-z_]\w*)', re.IGNORECASE)
_AT_THE_MATCH = re.compile(r"\$\$\(\[(.*?)\]\)")
_OF_EVERY_VISIT = {
    "TransferExecutable": "false",
    "TransferOutput": '""',
    "WhenToTransferOutput": '"ON_EXIT"',
    "CoreSize": "0",  # a core file would come back
    "WantRemoteIO": "false",  # and so would what condor_chirp sends
    "UserLogUseXML": "2",  # which is JSON
    "JobPrio": str(2**31 - 1),  # someone is waiting
    "KillSig": '"SIGHUP"',  # an interactive shell ignores SIGTERM
    "JobMaxVacateTime": "1",
    "PeriodicRemove": "JobStatus == 5 || (JobStatus == 1 && NumJobStarts > 0)",
    "SubmitEventNotes": f'"{VISIT}"',
}


@dataclass
class Description:
    attributes: dict[str, str]  # each with its expression
    program: list[str]  # the job's command, up to the arguments that the starter gives it
    stdin: str = ""
    sent: bool = False  # whether the program comes to a sandbox with the inputs
    environment: dict[str, str] = field(default_factory=dict)  # beyond what the ad has

    def text(self) -> str:
        """condor_submit gives way to each attribute that is set by its own name."""
        lines = ["executable = /bin/sh", "transfer_executable = false"]
        # Or it would add the attribute of the new syntax, empty, which wins over the old one.
        lines += [line for name, line in _OLD_SYNTAX.items() if name in self.attributes]
        for name, expression in self.attributes.items():
            lines.append(f"MY.{name} = {_MACRO.sub('$(DOLLAR)', expression)}")
        return "\n".join([*lines, "queue", ""])


def describe(ad_text: str, folder: Path, check: InputCheck) -> Description:
    """`ad_text` has a line of `Name = expression` for each attribute of the job."""
    attributes = dict(re.findall(r"^(\w+) = (.*)", ad_text, re.MULTILINE))
    if "SUBMIT_Iwd" in attributes and not os.path.isdir(Ad.from_lines(ad_text).text("Iwd")):
        log.warning("The job's spooled files are gone, so it gets those that it was sent from.")
        originals = re.findall(r"^SUBMIT_(\w+) = (.*)", ad_text, re.MULTILINE)
        attributes.update(originals)
    ad = Ad.from_expressions(attributes)
    kept = _as_for_the_job(attributes)
    if ad.text("PersonalPoolRun"):
        visit = _for_a_command(ad, kept, folder, check)
    else:
        visit = _for_a_job(ad, kept, check)
    paths = {VISIT: folder, "Cmd": folder / ENTRANCE, "UserLog": folder / EVENTS}
    visit.attributes |= _OF_EVERY_VISIT | {name: _quoted(path) for name, path in paths.items()}
    # No other machine can reach the terminal.
    host = _quoted(socket.gethostname())
    here = f"(TARGET.PersonalPoolHost ?: {host}) == {host}"
    visit.attributes["Requirements"] = f"({kept['Requirements']}) && {here}"
    if not os.path.isdir(iwd := Ad.from_expressions(visit.attributes).text("Iwd")):
        log.warning("The job's directory %s is gone.", iwd)
        (folder / "empty").mkdir()
        visit.attributes["Iwd"] = _quoted(folder / "empty")
    return visit


def _as_for_the_job(attributes: dict[str, str]) -> dict[str, str]:
    """Those that a visit keeps, with the job's own numbers for ProcId and the like."""
    kept = {name: value for name, value in attributes.items() if not _LEFT_OUT.fullmatch(name)}
    numbers = {
        name.lower(): value
        for name, value in attributes.items()
        if name not in kept and value.isdecimal()
    }

    def with_numbers(token: re.Match[str]) -> str:
        if token[1]:
            return numbers.get(token[1].lower(), token[0])
        return _AT_THE_MATCH.sub(lambda inner: f"$$([{resolved(inner[1])}])", token[0])

    def resolved(expression: str) -> str:
        return _STRING_OR_NAME.sub(with_numbers, expression)

    kept = {name: resolved(value) for name, value in kept.items()}
    for resource in ("Cpus", "Memory"):  # a request may grow with each try
        last_slot = attributes.get(f"{resource}Provisioned")
        if last_slot and not kept.get(f"Request{resource}", "").isdecimal():
            kept[f"Request{resource}"] = last_slot
    return kept


def _for_a_job(ad: Ad, attributes: dict[str, str], check: InputCheck) -> Description:
    """Its executable and its stdin become inputs like the others."""
    iwd, program = ad.text("Iwd"), ad.text("Cmd")
    stdin = "" if ad.text("In") == os.devnull else ad.text("In")
    is_sent = bool(program) and ad.get("TransferExecutable") is not False
    # One that has been matched has its $$() replaced there.
    inputs = ad.text("MATCH_EXP_TransferInput") or Ad.from_expressions(attributes).text(
        "TransferInput"
    )
    names = [name.strip() for name in inputs.split(",")]
    # By their whole paths, they arrive at the top even with preserve_relative_paths.
    names += [os.path.join(iwd, name) for name in (program if is_sent else "", stdin) if name]
    present = [name for name in dict.fromkeys(names) if name and check.is_there(iwd, name)]
    attributes["TransferInput"] = _quoted(",".join(present))
    return Description(attributes, [program] if program else [], stdin, is_sent)


def _for_a_command(
    ad: Ad, attributes: dict[str, str], folder: Path, check: InputCheck
) -> Description:
    """The script and the environment of a job of `run_job` are deleted when it ends."""
    if not ad.text("PersonalPoolCommand"):
        raise JobError(
            "The job's command was not recorded: it is very long, or from an earlier release.",
            remedy="Run it again, from a script if it is long.",
        )
    command = json.loads(urllib.parse.unquote(ad.text("PersonalPoolCommand")))
    cwd = command["cwd"]
    present = [name for name in command["inputs"] if check.is_there(cwd, name)]
    sandbox.link_inputs(present, Path(cwd), folder / "inputs")
    attributes |= {"Iwd": _quoted(cwd), "TransferInput": _quoted(f"{folder}/inputs/")}
    log.warning("A command's environment is not stored. It gets what `pool run` would give it now.")
    return Description(attributes, command["args"], environment=launcher.inherited())


def _quoted(text: object) -> str:
    """In the old syntax, which condor_submit reads, only a quote is escaped."""
    return '"' + str(text).replace('"', '\\"') + '"'
