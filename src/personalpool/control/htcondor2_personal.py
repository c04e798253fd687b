"""What exists only for programs and pools of `htcondor2.personal`, which we stand in for.

Such a program expects a few members that personalpool itself does not use. Such a pool has no
keeper, lock or run record, so it is found and stopped through its processes.
"""

from __future__ import annotations

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from personalpool.htcondor import bindings, config_reading
from personalpool.htcondor.tools import Tools
from personalpool.install import find
from personalpool.install.runtime import Runtime
from personalpool.keeper import shutdown
from personalpool.keeper.record import RunRecord
from personalpool.keeper.settings import Settings
from personalpool.spec import layers, versions
from personalpool.store.layout import Layout
from personalpool.system import processes
from personalpool.system.processes import Process
from personalpool.system.spawning import subprocess
from personalpool.system.waiting import Deadline

# Such a program expects to get just the config that it passes, so these remembered options do not
# apply to `PersonalPool(local_dir)`.
CONFIG_OPTIONS = frozenset({"config", "raw_config", "raw_config_file"})


class MasterHandle:
    """Behaves like a `subprocess.Popen` of `condor_master`, which is really the keeper's child."""

    stdin = stdout = stderr = None

    def __init__(self, layout: Layout, record: RunRecord, process: Process) -> None:
        self._root = layout.root
        self._process = process
        self._returncode: int | None = None
        self.pid: int = process.pid
        self.args = [record.settings.program("MASTER") or "condor_master", "-f"]

    @property
    def returncode(self) -> int | None:
        return self.poll()

    def poll(self) -> int | None:
        """None while the master runs. As with Popen, 0 if its exit status cannot be learnt."""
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


def who(tools: Tools | None) -> Any:
    """`condor_who -quick` as a ClassAd. `tools` is None for a pool that is not running."""
    classad = bindings.classad()
    text = tools.run("condor_who", "-quick").stdout if tools else ""
    ad = classad.parseOne(text, classad.ParserType.Old) if text.strip() else {}
    return ad if "MASTER" in ad else classad.ClassAd()


def run_command(
    tools: Tools,
    args: Sequence[Any],
    stdout: Any,
    stderr: Any,
    universal_newlines: bool,
    kwargs: dict[str, Any],
) -> subprocess.CompletedProcess[Any]:
    env = tools.env(kwargs.pop("env", None))
    if "text" not in kwargs:
        kwargs["universal_newlines"] = universal_newlines
    if not kwargs.get("capture_output"):
        kwargs.update(stdout=stdout, stderr=stderr)
    words = args if isinstance(args, str) else list(map(str, args))
    done = subprocess.run(words, env=env, **kwargs)
    done.stdout, done.stderr = (out and out.rstrip() for out in (done.stdout, done.stderr))
    return done


def running_pool(layout: Layout) -> RunRecord | None:
    """A record of the pool that `htcondor2.personal` is running in this directory, if any."""
    try:
        with layout.config_file.open(errors="replace") as config:
            if config.readline().startswith(layers.SIGNATURE):
                return None
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not (masters := processes.masters_of(str(layout.config_file))):
        return None
    record = RunRecord()
    record.master = masters[0]
    runtime = Runtime.at(Path(processes.executable(masters[0])).parents[1]) or find.find()
    record.runtime, record.version = str(runtime.root), runtime.version
    record.settings = config_reading.needed(Tools(runtime, layout.config_file))
    if not versions.binds_shared_port_id(record.version):  # its config has a shared port
        unbound = {"SEC_FS_ENFORCE_CHANNEL_BINDING": "false"}
        record.settings = Settings(record.settings.to_json() | unbound)
    return record


def stop(master: Process | None, timeout: float) -> None:
    """Stop such a pool. Nothing adopts its orphans, so descendants are noted as they are seen."""
    seen = {master} if master else set()

    def everyone() -> list[Process]:
        for process in [process for process in seen if process.alive]:
            seen.update(processes.descendants(process.pid))
        return [process for process in seen if process.alive]

    everyone()
    shutdown.escalate(master, everyone, timeout)
