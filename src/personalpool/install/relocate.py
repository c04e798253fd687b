"""Making an unpacked Debian package run from anywhere, on its own C library.

Each executable gets the unpacked loader and a DT_RPATH, so no LD_LIBRARY_PATH reaches jobs.
"""

from __future__ import annotations

import importlib.metadata
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from personalpool.errors import RuntimeUnavailableError
from personalpool.system.spawning import subprocess

_KEPT = (
    *("bin", "sbin", "libexec/condor", "lib/condor", "lib/*.so*", "share/condor"),
    *("lib/python3/dist-packages/htcondor_cli", "share/doc/condor/copyright"),
)
# HTCondor opens these by name while it runs, so no executable lists them.
_OPENED_LATER = ("libssl.so.*", "libSciTokens.so.*", "libgssapi_krb5.so.*", "libmunge.so.*")


def relocate(package: Path, libraries: Path, tree: Path, final: Path) -> None:
    """Build `tree` from the parts that are needed, patched to run once it is moved to `final`."""
    for pattern in _KEPT:
        for path in list(package.glob(f"usr/{pattern}")):
            target = tree / path.relative_to(package)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)

    patchelf = _find_patchelf()
    available = {path.name: path for path in libraries.glob("**/lib*/*-linux-*/*.so*")}
    loader = next(name for name in available if name.startswith(("ld-linux", "ld64.so")))
    host = tree / "usr" / "lib" / "host"
    host.mkdir()

    def patch(path: Path) -> list[str]:
        needed = _patchelf(patchelf, "--print-needed", path).split()
        if needed and ".so" not in path.name:
            lib = final / "usr" / "lib"
            # $ORIGIN, because a search path cannot hold a directory with a colon in its name.
            up = os.path.relpath(tree / "usr" / "lib", path.parent)
            _patchelf(
                patchelf, "--set-interpreter", lib / "host" / loader,
                "--force-rpath", "--set-rpath", f"$ORIGIN/{up}:$ORIGIN/{up}/host", path,
            )  # fmt: skip
        return needed

    with ThreadPoolExecutor(4) as threads:
        wanted = {name for needed in threads.map(patch, list(_elf_files(tree))) for name in needed}
    wanted |= {loader}
    wanted |= {
        name
        for name, path in available.items()
        if any(map(path.match, _OPENED_LATER)) and name.rpartition(".so.")[2].isdigit()
    }
    while wanted:
        name = wanted.pop()
        if name in available and not (host / name).exists():
            shutil.copy(available[name], host / name)
            wanted.update(_patchelf(patchelf, "--print-needed", host / name).split())


def _elf_files(tree: Path) -> Iterator[Path]:
    for path in tree.rglob("*"):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                if file.read(4) == b"\x7fELF":
                    yield path


def _find_patchelf() -> str:
    """The dependency's program, which is not on PATH unless its environment is activated."""
    try:
        files = importlib.metadata.files("patchelf") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    candidates = [str(file.locate()) for file in files if file.name == "patchelf"]
    for candidate in [*candidates, "patchelf"]:
        if found := shutil.which(candidate):
            return found
    raise RuntimeUnavailableError("patchelf is missing.", remedy="Run `pip install patchelf`.")


def _patchelf(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode and "statically linked" not in done.stderr:
        raise RuntimeUnavailableError(
            f"patchelf failed on {Path(command[-1]).name}.",
            done.stderr.splitlines()[-3:],
            "Check that the disk has 200 MB free.",
        )
    return done.stdout
