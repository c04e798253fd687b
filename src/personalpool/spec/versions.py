"""What each release of HTCondor can do, where that cannot be asked of it."""

from __future__ import annotations

import time

from personalpool.spec.units import version_tuple

# The major version on which personalpool is tested. An older one is only a last resort, and a newer
# one is tried like any other.
TESTED = 25

# The first release of each series that has FS channel binding. Every release from 25.11.1 has it.
_CHANNEL_BINDING = {(24, 0): 22, (24, 12): 22, (25, 0): 12}


def is_recent(version: str) -> bool:
    return version_tuple(version) >= (TESTED,)


def oldest_supported() -> int:
    """A major version is named after a year. Its support ends in August, two years later."""
    today = time.gmtime()
    return max(TESTED, today.tm_year % 100 - (1 if today.tm_mon > 8 else 2))


def is_supported(version: str) -> bool:
    return version_tuple(version) >= (oldest_supported(),)


def has_channel_binding(version: str) -> bool:
    numbers = version_tuple(version)
    for series, first in _CHANNEL_BINDING.items():
        if numbers[:2] == series:
            return numbers >= (*series, first)
    return numbers >= (25, 11, 1)


def binds_shared_port_id(version: str) -> bool:
    """Such a client adds the shared port's id to its proof, and only such a server takes that."""
    return version_tuple(version) >= (25, 14)


def can_pretend_disk(version: str) -> bool:
    """Earlier ones can only be told how much of the real disk to keep back."""
    return version_tuple(version) >= (25,)


def limits_releases(version: str) -> bool:
    """Whether this version obeys SYSTEM_MAX_RELEASES."""
    return version_tuple(version) >= (24, 7, 3)
