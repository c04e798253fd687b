"""Which Linux this is, and what the environment says about downloads."""

from __future__ import annotations

import os
import sys

from personalpool.errors import RuntimeUnavailableError

RUNTIME_VARIABLE = "PERSONALPOOL_RUNTIME"


def require_linux() -> None:
    if sys.platform != "linux":
        raise RuntimeUnavailableError(
            f"personalpool needs Linux, and this is {sys.platform}.",
            remedy="On Windows use WSL2; on macOS, a Linux virtual machine or container.",
        )


def os_release() -> dict[str, str]:
    import platform  # here, since only an install needs it

    try:
        return platform.freedesktop_os_release()
    except OSError:
        return {}


def mirror() -> str | None:
    return os.environ.get("PERSONALPOOL_MIRROR", "").strip().rstrip("/") or None


def require_online() -> None:
    if os.environ.get("PERSONALPOOL_OFFLINE", "").lower() not in ("", "0", "false", "no"):
        raise RuntimeUnavailableError(
            "PERSONALPOOL_OFFLINE forbids downloads.",
            remedy="Unset it, or install a tarball with `pool runtime install --from FILE`.",
        )
