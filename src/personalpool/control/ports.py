"""Choosing the port and the interface of a pool that was asked for particular ones."""

from __future__ import annotations

import errno
import random
import socket
from collections.abc import Collection

from personalpool.errors import OptionError, PortInUseError
from personalpool.spec import units
from personalpool.spec.pool_spec import PoolSpec

# Below the ports that the kernel gives to outgoing connections, so that it stays free while the
# head is down.
_HEAD_PORTS = range(20000, 30000)
_LOOPBACK = "127.0.0.1"


def choose(spec: PoolSpec, kept: int | None, avoid: Collection[int], own: int | None) -> int | None:
    """The first free port that the spec allows, or None if the collector may take any.

    A head keeps its port. The daemon binds it later, so a caller must be ready to lose the race
    for it and ask again, with that port in `avoid`. `own` is held by the pool that is about to be
    restarted, and so counts as free.
    """
    if spec.head or not (spec.port or spec.listen):
        return None
    ports = list(units.ports(spec.port)) if spec.port else []
    if spec.listen and kept and (kept in ports or not ports):
        ports = [kept]
    ports = ports or random.SystemRandom().sample(_HEAD_PORTS, 20)
    for port in ports:
        if port not in avoid and (_is_free(spec.listen or _LOOPBACK, port) or port == own):
            return port
    which = f"Port {ports[0]} is" if len(ports) == 1 else f"Every port of {spec.port} is"
    raise PortInUseError(
        f"{which} in use.", remedy="Stop the program that has it, or choose another with --port."
    )


def _is_free(address: str, port: int) -> bool:
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((address, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
            if error.errno == errno.EADDRNOTAVAIL:
                remedy = "Choose one that `hostname -I` lists."
                what = f"listen: {address} is not an address of this machine."
                raise OptionError(what, remedy=remedy) from None
            what = f"port: {port} cannot be used: {error.strerror}."
            raise OptionError(what, remedy="Choose one from 1024 up.") from None
    return True
