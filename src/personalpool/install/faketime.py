"""Finding libfaketime: the machine's own, or else the distribution's package, in the cache."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
from pathlib import Path

from personalpool.errors import RuntimeUnavailableError
from personalpool.install import cache, host
from personalpool.install.progress import reporter
from personalpool.install.runtime import Runtime

VARIABLE = "PERSONALPOOL_FAKETIME"
SYSTEM_PREFIXES = ("/usr", "/usr/local")
_NAME = "libfaketime.so.1"
# The RHEL family's come first, since its `lib` is for 32-bit programs.
_FOLDERS = ("lib64", "lib64/*faketime", "lib/*/faketime", "lib/*faketime", "lib")
_PACKAGE = "libfaketime"


def find() -> Path:
    library = _named() or _installed() or _cached()
    if re.search("[: ]", str(library)):
        raise RuntimeUnavailableError(
            f"{library} cannot be preloaded: its path has a space or a colon.",
            remedy=f"Copy it elsewhere, and point {VARIABLE} at the copy.",
        )
    return library


def _named() -> Path | None:
    if (given := os.environ.get(VARIABLE)) and not os.path.isfile(given):
        remedy = f"Set it to the path of the library, or run `unset {VARIABLE}`."
        raise RuntimeUnavailableError(f"{VARIABLE}: there is no {given}.", remedy=remedy)
    return Path(given).absolute() if given else None


def _installed() -> Path | None:
    prefixes = filter(None, (*SYSTEM_PREFIXES, os.environ.get("CONDA_PREFIX"), sys.prefix))
    patterns = (f"{glob.escape(p)}/{folder}/{_NAME}" for p in prefixes for folder in _FOLDERS)
    return next((Path(found) for pattern in patterns for found in glob.glob(pattern)), None)


def _cached() -> Path:
    library = cache.directory().with_name(_NAME)
    if library.exists():
        return library
    from personalpool.install import apt, apt_suites

    try:
        host.require_online()
        with cache.locked():
            if library.exists():  # whoever held the lock has fetched it
                return library
            reporter.get().begin(
                f"Installing libfaketime into {library.parent} (needed only once)."
            )
            # Only the machine's own release: its programs must be able to load the library too.
            offer = apt.find(_PACKAGE, apt_suites.nearest_first()[:1], cache.scratch())
            tree, _ = apt.unpack(offer, cache.scratch(), with_libraries=False)
            shutil.move(next(tree.rglob(_NAME)), library)
    except RuntimeUnavailableError as error:
        raise RuntimeUnavailableError(
            "The fast clock needs libfaketime, which is not installed and could not be fetched.",
            [error.what, *error.details],
            "Install the package libfaketime: on the RHEL family it is in EPEL, and"
            f" conda-forge has it too. Or point {VARIABLE} at its {_NAME}.",
        ) from None
    return library


def loader(runtime: Runtime) -> str:
    """The dynamic loader of the runtime's programs: its own, or else that of this process."""
    if own := next(runtime.root.glob("lib/host/ld*.so*"), None):
        return str(own)
    return str(re.findall(r"/\S*/ld[-6][^/\s]*", Path("/proc/self/maps").read_text())[0])
