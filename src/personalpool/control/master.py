"""A handle on `condor_master`, which is the keeper's child rather than the caller's."""

from __future__ import annotations

import signal
import subprocess

from personalpool.control.snapshot import Snapshot
from personalpool.keeper.record import RunRecord
from personalpool.system.processes import Process
from personalpool.system.waiting import Deadline


class MasterHandle:
    """Behaves like the `subprocess.Popen` that htcondor2.personal keeps."""

    stdin = stdout = stderr = None

    def __init__(self, snapshot: Snapshot, process: Process) -> None:
        self._root = snapshot.layout.root
        self._process = process
        self._returncode: int | None = None
        self.pid: int = process.pid
        self.args = [snapshot.record.settings.program("MASTER") or "condor_master", "-f"]

    @property
    def returncode(self) -> int | None:
        return self.poll()

    def poll(self) -> int | None:
        """None while it runs. As with Popen, 0 if its status went to someone else."""
        if self._returncode is None and not self._process.alive:
            Deadline(2).until(self._keeper_has_noticed)
            record = RunRecord.load(self._root)
            self._returncode = (record.master == self._process and record.exit_code) or 0
        return self._returncode

    def _keeper_has_noticed(self) -> bool:
        record = RunRecord.load(self._root)
        watched = record.master == self._process and record.keeper and record.keeper.alive
        return not watched or record.exit_code is not None

    def wait(self, timeout: float | None = None) -> int:
        if not Deadline(timeout).until(lambda: not self._process.alive):
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return self.poll() or 0

    def send_signal(self, sig: int) -> None:
        self._process.signal(sig)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
