"""What happens to a pool on a laptop: sleeps, a full disk, and stops in the middle of work."""

import contextlib
import errno
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

from personalpool.install import faketime, find
from personalpool.keeper.record import RunRecord
from personalpool.system import processes

from support import write

# Runs a command that may mount, and whose mounts nobody else sees.
WITH_OWN_MOUNTS = ["unshare", "--mount"]
if os.geteuid() != 0:
    WITH_OWN_MOUNTS += ["--map-current-user", "--keep-caps"]

_DAEMONS = ("master", "collector", "negotiator", "schedd", "shadow", "startd", "starter")


class WallClock:
    """A clock that can jump, for the pools that are given its `config`."""

    def __init__(self, directory):
        self._offset, self.file = 0, write(Path(directory, "clock"), "+0")
        variables = {
            "LD_PRELOAD": faketime.find(),
            "FAKETIME_TIMESTAMP_FILE": self.file,
            "FAKETIME_ONLY_CMDS": ",".join(f"condor_{name}" for name in _DAEMONS),
            "FAKETIME_NO_CACHE": 1,
            "FAKETIME_DISABLE_SHM": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,  # that clock stands still during a sleep
            "NO_FAKE_STAT": 1,
        }
        words = [f"{name}={value}" for name, value in variables.items()]
        command = shlex.join(["env", *words, str(find.find().program("condor_master"))])
        master = write(Path(directory, "condor_master"), f'#!/bin/sh\nexec {command} "$@"\n')
        self.config = {"MASTER": master}

    def sleep(self, seconds, *pools):
        """Every process of these pools stands still while that much time passes, in an instant."""
        with frozen(*pools):
            self._offset += seconds
            write(f"{self.file}.new", f"{self._offset:+}").replace(self.file)


@contextlib.contextmanager
def frozen(*pools):
    keepers = [RunRecord.load(pool.local_dir).keeper for pool in pools]
    everyone = [each for keeper in keepers for each in (keeper, *processes.descendants(keeper.pid))]
    for process in everyone:
        process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in reversed(everyone):  # so that no parent sees a child frozen
            process.signal(signal.SIGCONT)


@contextlib.contextmanager
def small_disk(directory):
    """The caller runs `WITH_OWN_MOUNTS`."""
    Path(directory).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", directory], check=True)
    try:
        yield Path(directory).absolute()
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@contextlib.contextmanager
def filled(disk):
    """Gives a function that keeps the disk full for some seconds, whatever is deleted from it."""

    def keep_full(seconds):
        end = time.monotonic() + seconds
        while True:
            try:
                filler.write(bytes(2**16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                if time.monotonic() >= end:
                    return
                time.sleep(0.01)

    try:
        with open(disk / "filler", "wb", buffering=0) as filler:
            keep_full(0)
            yield keep_full
    finally:
        (disk / "filler").unlink()


def checkpointing_job(directory, name, saving_seconds, **commands):
    """Saves its state when it is told to leave. Its file in `directory` says how each run began."""
    starts = shlex.quote(str(Path(directory, name).absolute()))
    script = f"""#!/bin/sh
        if [ -e state ]; then echo resumed >> {starts}; exit; fi
        if [ -e {starts} ]; then echo "began again" >> {starts}; exit; fi
        trap 'sleep {saving_seconds}; echo saved > state; exit 1' TERM
        echo began >> {starts}
        sleep 600 & wait
    """
    return {
        "executable": write(Path(directory, f"{name}.sh"), script),
        "initialdir": Path(directory).absolute(),
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT_OR_EVICT",
        **commands,
    }
