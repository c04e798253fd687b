"""Running HTCondor's command-line tools against one pool.

personalpool asks the daemons through these rather than through the bindings: a subprocess gets
its pool from `env=`, can be given a time limit, and cannot take the interpreter down with it.
"""

from __future__ import annotations

import json
import logging
import os
import re
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import PoolError, PoolFailedError
from personalpool.htcondor.ads import Ad
from personalpool.install import find
from personalpool.install.runtime import Runtime
from personalpool.keeper.record import RunRecord
from personalpool.store.layout import Layout
from personalpool.system import environ, processes, shortages
from personalpool.system.spawning import subprocess
from personalpool.system.waiting import Deadline

log = logging.getLogger(__name__)

_CPU_LOOK_SECONDS = 1


class NoAnswerError(PoolFailedError):
    """A tool failed or ran out of time."""


class CpuLimitError(NoAnswerError):
    """A tool kept computing. Unlike a time-out, that is not the doing of a busy machine."""


@dataclass(frozen=True)
class Tools:
    runtime: Runtime
    config_file: Path
    tools_dir: Path | None = None
    wrapper: tuple[str, ...] = ()  # goes in front of each tool's command

    @classmethod
    def for_pool(cls, layout: Layout, record: RunRecord) -> Tools:
        runtime = Runtime(Path(record.runtime)) if record.runtime else find.find()
        return cls(runtime, layout.config_file, layout.tools_dir)

    @property
    def path(self) -> list[str]:
        """What goes in front of PATH."""
        if self.tools_dir and self.tools_dir.is_dir() and ":" not in str(self.tools_dir):
            return [str(self.tools_dir)]
        return [str(self.runtime.root / "bin"), str(self.runtime.root / "sbin")]

    def env(self, base: Mapping[str, str] | None = None) -> dict[str, str]:
        return environ.for_pool(self.config_file, self.path, base)

    def own_env(self) -> dict[str, str]:
        """The environment of the daemons, and of the tools that personalpool itself runs."""
        env = self.env()
        # The loader complains of a missing library on stderr, which the master takes for a failure.
        libraries = re.split("[: ]", env.pop("LD_PRELOAD", ""))
        if kept := [name for name in libraries if name and _can_be_loaded(name)]:
            env["LD_PRELOAD"] = ":".join(kept)
        return env

    def run(
        self,
        tool: str,
        *args: str | Path,
        timeout: float = 30,
        cwd: str | Path | None = "/",
        env: Mapping[str, str] | None = None,
        is_working: Callable[[], bool] = lambda: False,
        cpu_limit: float | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """While `is_working`, the tool gets another `timeout` each time that one has passed."""
        log.debug("Running %s %s", tool, " ".join(map(str, args)))
        try:
            command = [*self.wrapper, self.runtime.program(tool), *args]
            with spawn(command, self.own_env() | dict(env or {}), cwd) as child:
                done = _finish(child, tool, timeout, is_working, cpu_limit)
        except subprocess.TimeoutExpired:
            raise NoAnswerError(
                f"{tool} got no answer in {timeout:.0f} s.", remedy="See `pool status`."
            ) from None
        except OSError as error:
            if cwd and str(error.filename) == str(cwd):
                what = f"{tool} cannot run in {cwd}: {error.strerror}."
                raise PoolError(what, remedy="Run it from another directory.") from None
            raise self.runtime.cannot_start(tool, error) from None
        if done.returncode and (short := shortages.reported_in(done.stderr, f"{tool} cannot run")):
            short.details = tuple(done.stderr.strip().splitlines()[-3:])
            raise short
        if done.returncode == -signal.SIGKILL:
            remedy = "If nobody did that on purpose, the machine is short of memory."
            raise NoAnswerError(f"{tool} was killed.", remedy=remedy)
        if done.returncode == 127 or "` not found (required by" in done.stderr.replace("'", "`"):
            raise self.runtime.broken(tool, done.stderr)
        return done

    def output(self, tool: str, *args: str | Path, timeout: float = 30) -> str:
        done = self.run(tool, *args, timeout=timeout)
        if done.returncode:
            lines = [line for line in (done.stderr or done.stdout).splitlines() if line.strip()]
            raise NoAnswerError(f"{tool} failed.", lines[:4], "See `pool status` and `pool logs`.")
        return done.stdout

    def ads(
        self, tool: str, *args: str, attributes: Iterable[str], timeout: float = 30
    ) -> list[Ad]:
        """Query with condor_q or condor_status. Expressions come back as their text."""
        wanted = ("-attributes", ",".join(attributes))
        text = self.output(tool, *args, "-json", *wanted, timeout=timeout)
        return [Ad(values.get) for values in json.loads(text.strip() or "[]", strict=False)]

    def ask(self, command: list[str], env: Mapping[str, str], timeout: float) -> str | None:
        """The tool's output, or None if it fails."""
        done = self.run(*command, env=env, timeout=timeout)
        return None if done.returncode else done.stdout

    def count_gpus(self) -> int:
        found = re.search(r'DetectedGPUs="(.+)"', self.run("condor_gpu_discovery").stdout)
        return len(found[1].split(",")) if found else 0


def spawn(
    command: Sequence[str | Path], env: Mapping[str, str], cwd: str | Path | None
) -> subprocess.Popen[str]:
    """Start a tool that reads nothing, and whose output the caller collects."""
    return subprocess.Popen(
        command,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # Ctrl-C is for the caller, who may need this to clean up
    )


def _can_be_loaded(library: str) -> bool:
    # A bare name would be looked for among the runtime's own libraries, which lack it.
    return "/" in library and os.path.isfile(library)


def _finish(
    child: subprocess.Popen[str],
    tool: str,
    timeout: float,
    is_working: Callable[[], bool],
    cpu_limit: float | None,
) -> subprocess.CompletedProcess[str]:
    deadline = Deadline(timeout)
    try:
        while True:
            try:
                wait = min(deadline.left, _CPU_LOOK_SECONDS) if cpu_limit else deadline.left
                stdout, stderr = child.communicate(timeout=wait)
                return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)
            except subprocess.TimeoutExpired:
                if cpu_limit and processes.cpu_seconds(child.pid) >= cpu_limit:
                    raise CpuLimitError(f"{tool} used {cpu_limit:g} s of CPU time.") from None
                if deadline.passed:
                    if not is_working():
                        raise
                    deadline = Deadline(timeout)
    finally:
        child.kill()
