"""From a job's ad to the submit description of a visit."""

from __future__ import annotations

import logging
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path

from personalpool.errors import JobError
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.tools import Tools
from personalpool.jobs import ad_copy
from personalpool.jobs.ad_copy import quoted
from personalpool.jobs.debug.inputs import InputCheck
from personalpool.jobs.run import launcher, sandbox
from personalpool.slot.job import VISIT
from personalpool.slot.visit import ENTRANCE, PADDING

log = logging.getLogger(__name__)

_PADDING_FILES = 200
EVENTS = "events"  # the visit's own log, in its folder

_LEFT_OUT = ad_copy.names_pattern(
    # Where the job's results and its news go.
    r"Out|Err|In|(Stream|Transfer)(Out|Err|In)|TransferOutputRemaps",
    r"Output(Destination|Directory)|\w*Checkpoint\w*|WantFTOnCheckpoint|SpoolOnEvict",
    r"JobAdInformationAttrs|JobNotification",
    # When it starts, ends and runs again. A site's transforms set their limits anew.
    r"(Periodic|OnExit)(Hold|Release|Remove|Vacate)\w*|TimerRemove|JobMaxRetries",
    r"Allowed(Job|Execute)Duration|Deferral\w+|Cron(Minute|Hour|DayOf\w+|Month)|IsNoopJob",
    r"LeaveJobInQueue|KeepClaimIdle|NextJobStartDelay|\w*KillSig|WantGracefulRemoval",
    r"ContainerServiceNames",
)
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
        return ad_copy.description(self.attributes) + "queue\n"


def describe(ad_text: str, folder: Path, check: InputCheck, tools: Tools) -> Description:
    """`ad_text` has a line of `Name = expression` for each attribute of the job."""
    saved = ad_copy.saved_by_transforms(tools)
    attributes = ad_copy.before_transforms(ad_copy.parse(ad_text), saved)
    if "SUBMIT_Iwd" in attributes and not os.path.isdir(Ad.from_lines(ad_text).text("Iwd")):
        log.warning("The job's spooled files are gone, so it gets those that it was sent from.")
        attributes = ad_copy.before_spooling(attributes)
    ad = Ad.from_expressions(attributes)
    kept = _as_for_the_job(attributes)
    if ad.text("PersonalPoolRun"):
        visit = _for_a_command(ad, kept, folder, check)
    else:
        visit = _for_a_job(ad, kept, check)
    _add_padding(visit.attributes, folder)
    paths = {VISIT: folder, "Cmd": folder / ENTRANCE, "UserLog": folder / EVENTS}
    visit.attributes |= _OF_EVERY_VISIT | {name: quoted(path) for name, path in paths.items()}
    # No other machine can reach the terminal.
    host = quoted(socket.gethostname())
    here = f"(TARGET.PersonalPoolHost ?: {host}) == {host}"
    visit.attributes["Requirements"] = f"({kept['Requirements']}) && {here}"
    if not os.path.isdir(iwd := Ad.from_expressions(visit.attributes).text("Iwd")):
        log.warning("The job's directory %s is gone.", iwd)
        (folder / "empty").mkdir()
        visit.attributes["Iwd"] = quoted(folder / "empty")
    return visit


def _as_for_the_job(attributes: dict[str, str]) -> dict[str, str]:
    """Those that a visit keeps, with the job's own numbers for ProcId and the like."""
    of_the_work = ad_copy.of_the_work(attributes)
    kept = {name: value for name, value in of_the_work.items() if not _LEFT_OUT.fullmatch(name)}
    left_out = (name for name in attributes if name not in kept)
    numbers = {name: attributes[name] for name in left_out if attributes[name].isdecimal()}
    kept = ad_copy.with_numbers(kept, numbers)
    for resource in ("Cpus", "Memory"):  # a request may grow with each try
        last_slot = attributes.get(f"{resource}Provisioned")
        if last_slot and not kept.get(f"Request{resource}", "").isdecimal():
            kept[f"Request{resource}"] = last_slot
    return kept


def _add_padding(attributes: dict[str, str], folder: Path) -> None:
    """Empty files that make the transfer last some 50 ms. The slot deletes them.

    If it is over before the shadow has noted its beginning, HTCondor 25 makes the job wait 5 s.
    """
    (folder / PADDING).mkdir()
    for number in range(_PADDING_FILES):
        (folder / PADDING / str(number)).touch()
    inputs = Ad.from_expressions(attributes).text("TransferInput")
    attributes["TransferInput"] = quoted(",".join(filter(None, [inputs, str(folder / PADDING)])))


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
    attributes["TransferInput"] = quoted(",".join(present))
    return Description(attributes, [program] if program else [], stdin, is_sent)


def _for_a_command(
    ad: Ad, attributes: dict[str, str], folder: Path, check: InputCheck
) -> Description:
    """The script and the environment of a job of `run_job` are deleted when it ends."""
    if not (command := ad_copy.recorded_command(ad)):
        raise JobError(
            "The job's command was not recorded: it is very long, or from an earlier release.",
            remedy="Run it again, from a script if it is long.",
        )
    cwd = command.cwd
    present = [name for name in command.inputs if check.is_there(cwd, name)]
    sandbox.link_inputs(present, Path(cwd), folder / "inputs")
    attributes |= {"Iwd": quoted(cwd), "TransferInput": quoted(f"{folder}/inputs/")}
    log.warning(ad_copy.NO_ENVIRONMENT)
    return Description(attributes, command.args, environment=launcher.inherited())
