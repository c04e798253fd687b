"""How an installation reports what it is doing. Front ends may install a richer reporter."""

from __future__ import annotations

import sys
from contextvars import ContextVar


class Reporter:
    """The library's default: one line on stderr, because a silent download looks like a hang."""

    def begin(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def note(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def step(self, label: str, done: int = 0, total: int | None = None) -> None:
        pass

    def end(self) -> None:
        pass


reporter: ContextVar[Reporter] = ContextVar("reporter", default=Reporter())  # noqa: B039
