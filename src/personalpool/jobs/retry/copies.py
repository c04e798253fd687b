"""From the ad of a job that did not succeed to the attributes of its next try."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping

from personalpool.errors import JobError
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.tools import Tools
from personalpool.jobs import ad_copy
from personalpool.jobs.ad_copy import Attributes
from personalpool.spec import units
from personalpool.spec.remote_clients import NOWHERE

_KIB_PER_MIB = 1024
_OF_THE_LAST_TRY = ad_copy.names_pattern(
    # What it used.
    r"(Memory|Cpus|GPUs\w*)Usage|(Resident|Proportional)SetSize\w*|ScratchDirFileCount",
    r"(Recent)?(Block(Read|Write)\w+|StatsLifetimeStarter)|MachineAttr\w+\d|Network(In|Out)",
    r"TransferInputFileCounts|ExecuteDirWasEncrypted|JobCheckpointNumber|GridJob(Id|Status)",
    # Moments that have passed.
    r"TimerRemove|DeferralTime",
    # What DAGMan puts into its own ad.
    r"DAG_\w+|DAGMan_Max\w+",
)
# HTCondor takes these for true where they are missing. For the stand-in that our description names,
# condor_submit would make them false.
_TRANSFERS = dict.fromkeys(
    ("TransferExecutable", "TransferIn", "TransferOut", "TransferErr"), "true"
)
# Each of these would make DAGMan begin elsewhere than at its latest rescue file.
_OTHER_BEGINNINGS = re.compile(
    r" -(force|DoRecov\w*|(AutoRescue|DoRescueFrom|RescueFile|load_save) ('[^']*'|[^ '\"])+)"
    r"(?=[ \"])",
    re.IGNORECASE,
)
_LEAST = "PersonalPoolLeast"  # begins the names of the marks and of their transforms


def requests(
    cpus: int | str | None, memory: units.Size | None, disk: units.Size | None
) -> Attributes:
    """Those that are to change."""
    amounts = {
        "RequestCpus": None if cpus is None else units.count(cpus, "cpus", 1),
        "RequestMemory": None if memory is None else units.size_mib(memory),
        "RequestDisk": None if disk is None else units.size_mib(disk, "disk") * _KIB_PER_MIB,
    }
    return {name: str(amount) for name, amount in amounts.items() if amount is not None}


def as_submitted(ad: Attributes, saved: Mapping[str, str]) -> Attributes:
    """The job's attributes from before spooling and the transforms, which will apply once more."""
    attributes = ad_copy.of_the_work(ad_copy.before_spooling(ad))
    if "SUBMIT_Iwd" in ad:  # it stayed so that its output could be fetched
        attributes.pop("LeaveJobInQueue", None)
    attributes = ad_copy.before_transforms(attributes, saved)
    kept = {
        name: value.replace(f"{NOWHERE}/", "/")
        for name, value in attributes.items()
        if not _is_of_the_last_try(name)
    }
    identity = {name: ad[name] for name in ("ClusterId", "ProcId")}
    return _TRANSFERS | ad_copy.with_numbers(kept, identity) | {"NumJobCompletions": "0"}


@functools.cache
def _is_of_the_last_try(name: str) -> bool:
    return bool(_OF_THE_LAST_TRY.fullmatch(name))


def environment_raising(tools: Tools, requests: Attributes) -> list[str]:
    """Variables with which a DAGMan and its sub-DAGs give every job at least these requests.

    They mark each job, and a transform of the pool's raises its request. SUBMIT_ATTRS names all
    three marks, since an earlier retry may have set another. It passes over one that is not set.
    A variable cannot refer to the config's own value, so that is written out.
    """
    if not requests:
        return []
    transforms = tools.run("condor_config_val", "JOB_TRANSFORM_NAMES").stdout
    if not all(f"{_LEAST}{name}" in transforms for name in requests):
        raise JobError(
            "This pool cannot change the requests of a DAG's nodes.",
            ["An earlier release started it, or its config replaces JOB_TRANSFORM_NAMES."],
            "Change them in the nodes' submit files, which DAGMan reads again, and retry.",
        )
    configured = tools.run("condor_config_val", "SUBMIT_ATTRS").stdout
    marks = (f"+{_LEAST}Request{name}" for name in ("Cpus", "Memory", "Disk"))
    settings = {f"{_LEAST}{name}": value for name, value in requests.items()}
    settings["SUBMIT_ATTRS"] = ",".join([*re.findall(r"[+\w.]+", configured), *marks])
    return [f"_CONDOR_{name}={value}" for name, value in settings.items()]


def resuming(dagman: Attributes, cluster: int, variables: list[str]) -> Attributes:
    """Those of a DAGMan that goes on from its rescue file. `cluster` is that of its last run."""
    attributes, ad = dict(dagman), Ad.from_expressions(dagman)
    if "-Dag " in ad.text("Arguments"):  # a wrapper's arguments are its own
        arguments = _OTHER_BEGINNINGS.sub("", attributes["Arguments"])
        attributes["Arguments"] = arguments.removesuffix('"') + ' -AutoRescue 1"'
    attributes["OtherJobRemoveRequirements"] = 'strcat("DAGManJobId =?= ", ClusterId)'
    if ad.text("JobBatchId") == f"{cluster}.0":
        del attributes["JobBatchId"]
    if ad.text("JobBatchName").endswith(f"+{cluster}"):
        del attributes["JobBatchName"]
    if variables:
        environment = " ".join([ad.text("Environment"), *variables])
        attributes["Environment"] = ad_copy.quoted(environment.strip())
    return attributes
