"""Where a job's stdout and stderr go, by its ad."""

from __future__ import annotations

import os
from pathlib import Path

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.queue import BESIDE_THE_SCHEDD
from personalpool.workfiles import remaps

STREAMS = ("stdout", "stderr")


def path_of(ad: Ad, stream: str) -> Path | None:
    """Where a job's output goes. None if it is discarded."""

    def expanded(name: str) -> str:
        """With its $$() replaced, once the job has been matched."""
        return ad.text(f"MATCH_EXP_{name}") or ad.text(name)

    directory = ad.text("Iwd") or "/"
    if ad.text("PersonalPoolRun"):
        return Path(directory, stream)
    name = expanded("Out" if stream == "stdout" else "Err") or os.devnull
    # With file transfer, the ad names a file in the sandbox, and where that is put.
    name = remaps.parse(expanded("TransferOutputRemaps")).get(name, name)
    return None if name == os.devnull else Path(directory, name)


def is_written_in_place(ad: Ad, stream: str) -> bool:
    """Whether a job that has not ended writes to its file. If not, that may be an older job's."""
    if ad.text("PersonalPoolRun"):  # in a new directory
        return True
    return bool(ad.integer("NumJobStarts")) and will_be_written_in_place(ad, stream)


def will_be_written_in_place(ad: Ad, stream: str) -> bool:
    """Whether a job writes to its file while it runs, as far as its ad tells yet."""
    if ad.integer("JobUniverse") in BESIDE_THE_SCHEDD:
        return True
    # With IF_NEEDED it depends on the slot.
    transfers = ad.text("ShouldTransferFiles") == "YES" or ad.number("TransferInStarted")
    return not transfers or ad.is_true("StreamOut" if stream == "stdout" else "StreamErr")


def end_of(command_output: Path) -> Path:
    """Where the last lines of a failed command's output stay, once its folder is deleted."""
    return command_output.parent.with_suffix(f".{command_output.name}-end")
