"""Answering the system calls that reach another process by a socket.

Sealed processes may reach each other: the daemons do, and so do the ranks of an MPI job. They may
not reach anything else, not even a server on this machine.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import socket
import struct
from collections.abc import Callable, Iterator

from personalpool.seal import plan as plans
from personalpool.seal.confinement import Confinement
from personalpool.seal.plan import SealPlan
from personalpool.seal.seccomp import Call
from personalpool.seal.syscalls import NUMBERS
from personalpool.system import processes
from personalpool.system.processes import Process

CALLS = ("listen", "connect", "sendto", "sendmsg", "sendmmsg")
# The C library asks these for the names of users, and GPUs have theirs too.
_SYSTEM_SERVICES = (
    *("/run/nscd/", "/var/run/nscd/", "/run/nslcd/", "/var/run/nslcd/", "/var/lib/sss/pipes/"),
    *("/run/systemd/userdb/", "/run/samba/winbindd/", "/var/run/samba/winbindd/", "/dev/log"),
    *("/run/nvidia-", "/var/run/nvidia-", "/tmp/nvidia-mps/"),
)
_LISTENING = "0A"  # in /proc/net/tcp, which has those rows first
_LONGEST_ADDRESS = _ROW_BYTES = 128


class Network:
    def __init__(
        self, plan: SealPlan, confinement: Confinement, report: Callable[[int, str, str], None]
    ) -> None:
        """`report` takes a pid, a kind of attempt, and its target."""
        self._plan, self._confinement, self._report = plan, confinement, report
        self._listeners = plans.listeners_dir(plan.root)
        self._own_ports: set[tuple[str, int]] = set()

    def answer(self, call: Call, witness: Callable[[int, str], None]) -> None:
        """Raises the OSError with which the call is to fail. `witness` is told of each address."""
        if call.number == NUMBERS["listen"]:
            inode = os.stat(f"/proc/{call.pid}/fd/{call.integer(0)}").st_ino
            with contextlib.suppress(FileExistsError):
                os.mknod(os.path.join(self._listeners, str(inode)))
        elif address := self._address_in(call):
            is_free = self._plan.network and not self._uploads_an_output(call.pid)
            [family] = struct.unpack_from("H", address)
            if family == socket.AF_UNIX and not is_free:
                self._check_local_socket(call.pid, address[2:])
            elif family in (socket.AF_INET, socket.AF_INET6):
                packed = address[4:8] if family == socket.AF_INET else address[8:24]
                [port] = struct.unpack_from("!H", address, 2)
                host = socket.inet_ntop(family, packed)
                witness(call.pid, _shown(host, port))
                if not is_free:
                    self._check_port(call.pid, host, port)
        call.proceed()

    def _address_in(self, call: Call) -> bytes:
        try:
            return _address(call)
        except PermissionError:  # the process lets nobody look into it
            if self._plan.network:
                return b""
            raise

    def _check_local_socket(self, pid: int, name: bytes) -> None:
        """A service like Docker or systemd would act for the work, outside the seal."""
        if name.startswith(b"\0"):  # it has no file
            shown = "@" + os.fsdecode(name[1:].replace(b"\0", b"@"))
            rows = _rows("unix")
            is_own = all(self._is_own(row[6]) for row in rows if row[7:] == [shown])
        else:
            shown = os.fsdecode(name.partition(b"\0")[0])
            path = os.path.join(os.readlink(f"/proc/{pid}/cwd"), shown)
            is_own = shown.startswith(_SYSTEM_SERVICES) or self._confinement.allows(pid, path)
            if not is_own and not os.path.exists(path):
                raise FileNotFoundError(errno.ENOENT, shown)
        if not is_own:
            self._report(pid, plans.CONNECTION, shown)
            raise PermissionError(errno.EACCES, shown)

    def _check_port(self, pid: int, host: str, port: int) -> None:
        """A daemon takes UDP on the number of its TCP port."""
        if (host, port) in self._own_ports or self._fetches_an_input(pid):
            return
        error = errno.ENETUNREACH
        if _is_this_machine(host):
            inode = _listener_at(host, port)
            if inode and self._is_own(inode):
                self._own_ports.add((host, port))
                return
            error = errno.ECONNREFUSED
            if not inode and port != plans.DNS_PORT:  # it may be waiting for a server of its own
                raise OSError(error, host)
        self._report(pid, plans.CONNECTION, _shown(host, port))
        raise OSError(error, host)

    def _is_own(self, inode: str) -> bool:
        return os.path.exists(os.path.join(self._listeners, inode))

    def _uploads_an_output(self, pid: int) -> bool:
        """Our own plugin takes that work from HTCondor's, unless it could not be registered."""
        process = Process.with_pid(pid)
        return bool(process and process.program == "curl_plugin" and "-upload" in process.argv)

    def _fetches_an_input(self, pid: int) -> bool:
        """HTCondor's plugin downloads URLs, and Apptainer pulls the image that it is to run."""
        program = os.readlink(f"/proc/{pid}/exe")
        if program == self._plan.curl_plugin:
            return not self._uploads_an_output(pid)
        if os.path.basename(program) not in ("apptainer", "singularity"):
            return False
        parent = Process.with_pid(processes.parent(pid))
        return parent is not None and any("personalpool.slot" in word for word in parent.argv)


def _shown(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _address(call: Call) -> bytes:
    """The `struct sockaddr` that it names, if any. Of several messages, that of the first."""
    if call.number == NUMBERS["connect"]:
        pointer, size = call.arguments[1], call.integer(2)
    elif call.number == NUMBERS["sendto"]:
        pointer, size = call.arguments[4], call.integer(5)
    else:
        pointer, size = struct.unpack("Qi", call.read(call.arguments[1], 12))
    return call.read(pointer, min(size, _LONGEST_ADDRESS)) if pointer and size > 2 else b""


def _rows(table: str) -> Iterator[list[str]]:
    """One at a time, because the kernel takes 10 ms to reach the end of the table of TCP."""
    with (
        contextlib.suppress(FileNotFoundError),
        open(f"/proc/net/{table}", "rb", _ROW_BYTES) as rows,
    ):
        yield from (os.fsdecode(row).split() for row in itertools.islice(rows, 1, None))


def _listener_at(host: str, port: int) -> str:
    """The inode of the socket that takes connections there, if there is one."""
    host = host.removeprefix("::ffff:")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    same = (host,) if ":" in host else (host, f"::ffff:{host}", "0.0.0.0")
    wanted = {f"{_as_in_proc(address)}:{port:04X}" for address in (*same, "::")}
    for table in ("tcp", "tcp6"):
        for row in itertools.takewhile(lambda row: row[3] == _LISTENING, _rows(table)):
            if row[1] in wanted:
                return row[9]
    return ""


def _as_in_proc(host: str) -> str:
    packed = socket.inet_pton(socket.AF_INET6 if ":" in host else socket.AF_INET, host)
    return "".join(f"{word:08X}" for [word] in struct.iter_unpack("I", packed))


def _is_this_machine(host: str) -> bool:
    """Only its own addresses can be bound. Nothing is sent."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
    except OSError:
        return False
    return True
