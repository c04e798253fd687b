"""A pseudo-terminal for a visit. The caller's own cannot control a session in a slot."""

from __future__ import annotations

import contextlib
import os
import select
import termios
import tty
from collections.abc import Iterator

from personalpool.system.spawning import subprocess

_STANDARD = STDIN, STDOUT, STDERR = 0, 1, 2
_CHUNK_BYTES = 2**16


class Streams:
    """The caller's own, which a visit gets as they are if stdin is no terminal."""

    def __init__(self) -> None:
        self.descriptors = list(_STANDARD)

    def relay(self, seconds: float) -> bool:
        """Pass on what comes within that time. Returns whether the visit wrote anything."""
        select.select([], [], [], seconds)
        return False


class Terminal(Streams):
    def __init__(self, master: int, slave: int) -> None:
        self.descriptors = [slave if os.isatty(fd) else fd for fd in _STANDARD]
        self._master, self._slave = master, slave
        self._screen = next(filter(os.isatty, (STDOUT, STDERR, STDIN)))
        self._size: os.terminal_size | None = None
        self._typed = b""  # that the visit has had no room for yet
        os.set_blocking(master, False)
        self._follow_size()

    def relay(self, seconds: float) -> bool:
        sources = [self._master] if self._typed else [self._master, STDIN]
        readable, _, _ = select.select(sources, [self._master] if self._typed else [], [], seconds)
        self._follow_size()
        if STDIN in readable:
            self._typed = os.read(STDIN, _CHUNK_BYTES)
            if not self._typed:
                raise EOFError
        with contextlib.suppress(BlockingIOError):
            self._typed = self._typed[os.write(self._master, self._typed) :]
        if self._master not in readable:
            return False
        with open(self._screen, "wb", closefd=False) as screen:
            screen.write(os.read(self._master, _CHUNK_BYTES))
        return True

    def _follow_size(self) -> None:
        """It is polled, since only the main thread could take SIGWINCH."""
        if (size := os.get_terminal_size(STDIN)) != self._size:
            self._size = size
            # The termios module can set a size only from Python 3.11 on.
            command = ["stty", "rows", str(size.lines), "cols", str(size.columns)]
            subprocess.run(command, stdin=self._slave, env={"PATH": os.defpath}, check=True)


@contextlib.contextmanager
def streams() -> Iterator[Streams]:
    """Inside the block every key goes to the visit, Ctrl-C and Ctrl-Z too."""
    if not os.isatty(STDIN):
        yield Streams()
        return
    modes = termios.tcgetattr(STDIN)
    master, slave = os.openpty()
    try:
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        tty.setraw(STDIN, termios.TCSANOW)  # which keeps what was typed ahead
        if not os.isatty(STDOUT):  # the rest of a pipeline still needs its lines ended
            raw = termios.tcgetattr(STDIN)
            raw[tty.OFLAG] = modes[tty.OFLAG]
            termios.tcsetattr(STDIN, termios.TCSANOW, raw)
        yield Terminal(master, slave)
    finally:
        os.close(master)
        os.close(slave)
        with contextlib.suppress(termios.error):  # the terminal has been closed
            termios.tcsetattr(STDIN, termios.TCSADRAIN, modes)
