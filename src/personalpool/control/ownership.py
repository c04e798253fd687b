"""The owner's end of the line to a keeper."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from personalpool.control import scratch
from personalpool.keeper import supervisor
from personalpool.store.layout import Layout
from personalpool.system.spawning import subprocess

# Keepers of detached pools stay this process's children, and are reaped once they have ended.
_released: list[subprocess.Popen[bytes]] = []


class Ownership:
    """While it is held, the pool stops when this process exits, however it exits."""

    def __init__(self) -> None:
        self.run_id = 0  # 0 before the first start and after a stop
        self.keeper: subprocess.Popen[bytes] | None = None
        self._layout: Layout | None = None
        self._pipe: int | None = None
        self._pid = os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether this is the copy in a forked child, which must leave the pool alone."""
        return bool(self.run_id) and self._pid != os.getpid()

    @property
    def held(self) -> bool:
        return self._pipe is not None and not self.inherited

    @contextlib.contextmanager
    def begin(self, layout: Layout, run_id: int) -> Iterator[int]:
        """Yields the keeper's end of the pipe."""
        self.end()
        theirs, self._pipe = os.pipe()
        self._layout, self.run_id, self._pid = layout, run_id, os.getpid()
        try:
            yield theirs
        finally:
            os.close(theirs)

    def tell(self, message: bytes) -> None:
        if self._pipe is not None and self.keeper and self.keeper.poll() is None:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._pipe, message)

    def keep(self) -> None:
        """Have the keeper leave a temporary pool's directory, should this process be killed."""
        if self.held:
            self.tell(supervisor.KEEP)

    def detach(self) -> None:
        if self.held and self._layout:
            scratch.spare(self._layout)
            self.tell(supervisor.DETACH)
            self.hang_up()

    def end(self) -> None:
        self.hang_up()
        self.run_id = 0

    def hang_up(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe is not None:
            os.close(pipe)
        if self.keeper:
            _released.append(self.keeper)
            self.keeper = None
        for child in list(_released):
            if child.poll() is not None:
                with contextlib.suppress(ValueError):
                    _released.remove(child)
