"""Several machines on this one. Each has its own network namespace, user, host name and files."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from support import PATIENCE, eventually
from support.commands import POOL

_FIREWALL = """
table inet filter {
    chain input {
        type filter hook input priority 0; policy drop;
        iif lo accept
        ct state established,related accept
    }
}
"""
_KINDS = ("--net", "--mount", "--uts")
_USERS = (2, 3, 4, 5, 6, 7, 8, 9, 10)  # HTCondor needs a name for each, and Debian has these


class Network(contextlib.ExitStack):
    """A switch with no way out. Namespaces end with the process that holds them."""

    def __init__(self):
        super().__init__()
        self._machines = []
        self._switch = self._namespaces()
        self._root(self._switch, "ip link add name switch type bridge; ip link set dev switch up")

    def machine(self, name, *, firewalled=False):
        number = len(self._machines) + 1
        holder, uid = self._namespaces(), _USERS[number - 1]
        home = self.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self._root(
            self._switch,
            f"ip link add name port{number} master switch up"
            f" type veth peer name eth0 netns {holder}",
        )
        self._root(
            holder,
            f"hostname {name}; ip link set lo up; ip link set eth0 up;"
            f"ip address add 10.77.0.{number}/24 dev eth0;"
            f"mount -t tmpfs -o uid={uid},mode=700 none {home}",  # seen on this machine alone
        )
        if firewalled:
            self._root(holder, "nft -f -", _FIREWALL)
        machine = Machine(holder, f"10.77.0.{number}", uid, home)
        self._machines.append(machine)
        self.callback(machine.pool, "down", "--timeout", "2")
        return machine

    def cut(self, machine):
        self._root(self._switch, f"ip link set port{self._machines.index(machine) + 1} down")

    def _namespaces(self):
        command = ["unshare", *_KINDS, "sh", "-c", "echo; exec cat"]
        holder = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert holder.stdout.readline()
        return holder.pid

    def _root(self, holder, script, stdin=""):
        command = ["nsenter", "-t", str(holder), *_KINDS, "sh", "-ec", script]
        subprocess.run(command, input=stdin, text=True, check=True)


class Machine:
    def __init__(self, holder, address, uid, home):
        self.address, self._home = address, home
        self.home = Path(f"/proc/{holder}/root{home}")  # as seen from outside
        # The user may read the checkout, Python and the runtime, which can be in root's home.
        self._enter = [
            *(
                "nsenter",
                "-t",
                str(holder),
                *_KINDS,
                "env",
                "-C",
                home,
                f"HOME={home}",
                f"TMPDIR={home}",
            ),
            *("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"),
            *("--securebits", "+no_setuid_fixup"),
            *("--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"),
        ]

    def run(self, *command, stdin=""):
        return subprocess.run(
            [*self._enter, *map(os.fspath, command)],
            input=stdin, capture_output=True, text=True, timeout=3 * PATIENCE,
        )  # fmt: skip

    def pool(self, *args, stdin=""):
        done = self.run(*POOL, *args, stdin=stdin)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def workers(self):
        return {each["name"]: each for each in json.loads(self.pool("workers", "--json"))}

    def pull_the_plug(self):
        code = "from personalpool import PersonalPool; PersonalPool.attach().kill()"
        assert self.run(POOL[0], "-c", code).returncode == 0
        eventually(lambda: self.run(*POOL, "status").returncode == 4)
