"""One HTCondor installation on disk."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import PoolError, PoolTimeoutError, RuntimeUnavailableError
from personalpool.system import shortages
from personalpool.system.spawning import subprocess

REINSTALL = "Install it again (`pool runtime remove`, `pool runtime install`), or choose another."
MOVE = "Keep the runtime on another file system. For the cache, point XDG_CACHE_HOME at one."
_NEEDED = ("condor_master", "condor_config_val", "condor_status", "condor_q", "condor_submit")
_VERSION_SECONDS = 60


def is_noexec(path: Path) -> bool:
    try:
        return bool(os.statvfs(path).f_flag & os.ST_NOEXEC)
    except OSError:
        return False


@dataclass(frozen=True)
class Runtime:
    """`root` holds bin/ and sbin/. All daemons and tools of a pool come from one runtime."""

    root: Path

    @classmethod
    def at(cls, directory: Path) -> Runtime | None:
        """The installation in `directory`, if it has a master: tools alone do not count."""
        for root in (directory / "usr", directory):
            if os.path.exists(root / "sbin" / "condor_master"):
                return cls(root.resolve())
        return None

    def find_program(self, name: str) -> Path | None:
        paths = (each / name for each in (self.root / "bin", self.root / "sbin", self.libexec))
        return next((path for path in paths if path.exists()), None)

    def program(self, name: str) -> Path:
        if path := self.find_program(name):
            return path
        raise RuntimeUnavailableError(
            f"The HTCondor runtime in {self.root} is broken: it has no {name}.", remedy=REINSTALL
        )

    def check_complete(self) -> None:
        for name in _NEEDED:
            if not os.access(self.program(name), os.X_OK):
                raise self.broken(name, "It is not executable.")

    def cannot_start(self, program: str, error: OSError) -> PoolError:
        shortage = shortages.error_for(error.errno, f"{program} cannot run")
        return shortage or self.broken(program, str(error))

    def broken(self, program: str, why: str) -> PoolError:
        """The error to raise. It blames the runtime only if `why` names no other cause."""
        if shortage := shortages.reported_in(why, f"{program} cannot run"):
            return shortage
        if is_noexec(self.root):
            return RuntimeUnavailableError(
                f"HTCondor cannot run from {self.root}: its file system is mounted noexec.",
                remedy=MOVE,
            )
        remedy = REINSTALL
        if found := re.search(r"shared libraries: (\S+): cannot open", why):
            remedy = f"This machine lacks the library {found[1]}. Install the package that has it."
        return RuntimeUnavailableError(
            f"The HTCondor runtime in {self.root} is broken: {program} does not run.",
            why.strip().splitlines()[-5:],
            remedy,
        )

    def _first(self, *candidates: str) -> Path:
        paths = [self.root / candidate for candidate in candidates]
        return next((path for path in paths if path.is_dir()), paths[-1])

    @property
    def libexec(self) -> Path:
        return self._first("libexec/condor", "lib/condor/libexec", "libexec")

    @property
    def paths(self) -> dict[str, str]:
        """The settings that point a pool at this installation."""
        return {
            "RELEASE_DIR": str(self.root),
            "BIN": str(self.root / "bin"),
            "SBIN": str(self.root / "sbin"),
            "LIB": str(self._first("lib64/condor", "lib/condor", "lib")),
            "LIBEXEC": str(self.libexec),
            "SHARE": str(self.root / "share" / "condor"),
        }

    @property
    def version(self) -> str:
        """Read from the main library's name where possible, which costs no process."""
        names = [path.name for path in self.root.glob("lib*/libcondor_utils_*.so")]
        if len(set(names)) == 1 and (found := re.search(r"_(\d+_\d+_\d+)\.so", names[0])):
            return found[1].replace("_", ".")
        return self.run_master()

    def run_master(self) -> str:
        """Prove that the master runs on this machine, and return the version it reports."""
        try:
            done = subprocess.run(
                [self.program("condor_master"), "-version"],
                env={"CONDOR_CONFIG": "ONLY_ENV"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_VERSION_SECONDS,
            )
        except OSError as error:
            raise self.cannot_start("condor_master", error) from None
        except subprocess.TimeoutExpired:
            raise PoolTimeoutError(
                f"condor_master in {self.root} did not print its version in {_VERSION_SECONDS} s.",
                remedy="The machine may be overloaded, or that disk may hang. Try again.",
            ) from None
        if found := re.search(r"CondorVersion: (\d+\.\d+\.\d+)", done.stdout):
            return found[1]
        why = done.stderr or f"It exited with status {done.returncode} and gave no version."
        raise self.broken("condor_master", why)
