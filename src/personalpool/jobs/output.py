"""Where a job's stdout and stderr go, by its ad."""

from __future__ import annotations

import os
import re
from pathlib import Path

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.queue import BESIDE_THE_SCHEDD
from personalpool.workfiles import remaps

STREAMS = ("stdout", "stderr")
_IDLE_PART = re.compile(r"/\.?(/|$)")  # of a path, which `Path` leaves out


def path_of(ad: Ad, stream: str) -> Path | None:
    """Where a job's output goes. None if it is discarded."""
    file = file_of(ad, stream)
    return Path(file) if file else None


def file_of(ad: Ad, stream: str) -> str:
    """`path_of` as text, which is quicker to make. It is empty if the output is discarded."""
    if ad.text("PersonalPoolRun"):
        name = stream
    else:
        name = _expanded(ad, "Out" if stream == "stdout" else "Err") or os.devnull
        # With file transfer, the ad names a file in the sandbox, and where that is put.
        if moved := _expanded(ad, "TransferOutputRemaps"):
            name = remaps.parse(moved).get(name, name)
    if name == os.devnull:
        return ""
    file = name if name.startswith("/") else f"{ad.text('Iwd')}/{name}"
    return str(Path(ad.text("Iwd") or "/", name)) if _IDLE_PART.search(file) else file


def _expanded(ad: Ad, name: str) -> str:
    """With its $$() replaced, once the job has been matched."""
    return ad.text(f"MATCH_EXP_{name}") or ad.text(name)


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
