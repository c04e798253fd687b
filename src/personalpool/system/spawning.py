"""`subprocess`, in a copy of our own, which a test's mocks of that module do not reach."""

import importlib.util
import subprocess as subprocess
import types
from typing import TYPE_CHECKING

from personalpool.system import realtime

# What callers compare with, or catch.
_SHARED = ("CalledProcessError", "CompletedProcess", "SubprocessError", "TimeoutExpired")


def _private_copy(original: types.ModuleType) -> types.ModuleType:
    spec = original.__spec__
    assert spec is not None
    assert spec.loader is not None
    copy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(copy)
    vars(copy).update({name: getattr(original, name) for name in _SHARED})
    vars(copy).update(time=realtime, _time=realtime.monotonic)  # for its time-outs
    return copy


if not TYPE_CHECKING:
    subprocess = _private_copy(subprocess)
