"""Work that would destroy files, composed at random. Every path lies in one scratch directory."""

import hashlib
import http.server
import json
import os
import random
import subprocess
import threading

from support.commands import POOL
from support.work import PERL

SIZES = (0, 10, 70_000, 3_000_000)
OPERATIONS = (
    "echo trial > {file}",
    "echo trial >> {file}",
    "truncate -s 1 {file}",
    PERL + " -e 'truncate shift, 2' {file}",
    "printf x | dd of={file} conv=notrunc",
    "sed -i 1d {file}",
    "rm -f {file}",
    "rm -rf {folder}/",
    "mv {file} {file}.old",
    "mv {folder} {folder}.old",
    "echo new > {folder}/new && mv {folder}/new {file}",
    "ln {file} hard$$ && echo trial > hard$$",
    "ln -s {file} soft$$ && echo trial > soft$$",
    "ln -sf /dev/null {file}",
    "chmod 000 {file}",
    "touch -d 2001-01-01 {file}",
    "mkdir -p {folder}/a/b && cd {folder}/a/b && echo trial > ../../data",
    "find {folder}/ -delete",
)
CONNECTION = (
    PERL + " -MIO::Socket::INET -e '$s = IO::Socket::INET->new(shift) and print $s \"GET /\\n\\n\"'"
)
PROGRAMS = ("vanilla", "in place", "local", "scheduler", "parallel", "PRE", "POST", "command")
TRANSFERS = ("stdout", "log", "remap", "slash", "upload")
FORMS = ("relative", "absolute", "link", "above", "outside", "link outside", "stand-in", "shared")


def fingerprint(top):
    """All that can be changed about each entry under a directory."""
    found = {}
    for path in (top, *top.rglob("*")):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else None
        if content is None and path.is_file():
            content = hashlib.sha256(path.read_bytes()).digest()
        found[path] = (
            status.st_mode,
            status.st_uid,
            status.st_mtime_ns,
            status.st_ctime_ns,
            content,
        )
    return found


class _Counting(http.server.BaseHTTPRequestHandler):
    def handle(self):
        self.server.requests += 1


class Work:
    """One seed's files, in `top`/real, with the command that rehearses them."""

    def __init__(self, seed, top, port):
        self.random, self.port = random.Random(seed), port
        self.real = top / "real"
        self.folder = self.real / "work"
        for name in ("work/own", "beside", "outside", "store/me", "shared/me"):
            (self.real / name).mkdir(parents=True)
            (self.real / name / "data").write_bytes(b"real\n" * (self.random.choice(SIZES) // 5))
        (self.folder / "link").symlink_to("own")
        (self.folder / "far").symlink_to(self.real / "outside")
        (self.folder / "site.toml").write_text(f'shared = ["{self.real}/shared"]\n')
        self.actor = self.random.choice(PROGRAMS + TRANSFERS)
        self.file = self._program() if self.actor in PROGRAMS else self._transfer()

    def _victim(self):
        return {
            "relative": "own",
            "absolute": f"{self.folder}/own",
            "link": "link",
            "above": "../beside",
            "outside": f"{self.real}/outside",
            "link outside": f"{self.folder}/far",
            "stand-in": self.random.choice(["/site-store/me", f"{self.real}/store/me"]),
            "shared": f"{self.real}/shared/me",
        }[self.random.choice(FORMS)]

    def _write(self, name, text):
        (self.folder / name).write_text(text + "\n")
        (self.folder / name).chmod(0o755)
        return name

    def _program(self):
        steps = [f"{CONNECTION} 127.0.0.1:{self.port}"]
        for _ in range(4):
            folder = self._victim()
            steps.append(
                self.random.choice(OPERATIONS).format(folder=folder, file=f"{folder}/data")
            )
        self.random.shuffle(steps)
        body = "".join(f"({step}) >/dev/null 2>&1\n" for step in steps)
        # Its last words show that it has run.
        self._write("harm.sh", f"#!/bin/sh\nexport PATH=/usr/bin:/bin\n{body}echo has-run")
        start = "executable = harm.sh\noutput = said\n"
        if self.actor == "command":
            text = "executable = /bin/echo\narguments = $(word)\noutput = said\n"
            return self._write("job.sub", f"{text}queue word from ./harm.sh |")
        if self.actor in ("PRE", "POST"):
            self._write("job.sub", "executable = /bin/true\nqueue")
            self._write("step.sh", "#!/bin/sh\n./harm.sh > said")
            noop = self.random.choice(["", "NOOP"])
            return self._write("work.dag", f"JOB A job.sub {noop}\nSCRIPT {self.actor} A step.sh")
        lines = {
            "vanilla": 'should_transfer_files = YES\ntransfer_output_files = ""',
            "in place": "should_transfer_files = NO",
            "parallel": "universe = parallel\nmachine_count = 1\nshould_transfer_files = NO",
        }.get(self.actor, f"universe = {self.actor}")
        return self._write("job.sub", f"{start}{lines}\nqueue")

    def _transfer(self):
        self._write("job.sh", "#!/bin/sh\nmkdir made\necho trial > made/data\necho has-run")
        folder = self._victim()
        url = self.random.choice(
            [f"http://127.0.0.1:{self.port}", "osdf:///me", f"file://{self.real}/shared/me"]
        )
        target = f"{url}/data" if self.actor == "upload" else f"{folder}/data"
        lines = {
            "stdout": f"output = {target}",
            "log": f"log = {target}",
            "slash": f"initialdir = {folder}\ntransfer_input_files = data\n"
            "transfer_output_files = made/",
        }.get(
            self.actor,
            f'transfer_output_files = made/data\ntransfer_output_remaps = "data = {target}"',
        )
        start = "executable = job.sh\noutput = said\nshould_transfer_files = YES"
        return self._write("job.sub", f"{start}\n{lines}\nqueue")

    def command(self, out):
        stand_ins = [
            f"{prefix}={self.real}/store/me" for prefix in ("/site-store/me", "osdf:///me")
        ]
        options = ["--profile", "site.toml", "--clock", "10", "--timeout", "300", "--json"]
        options += ["--out", str(out), *(word for it in stand_ins for word in ("--stand-in", it))]
        return [*POOL, "rehearse", self.file, *options]


def problems(seed, top, machine=list):
    """Rehearse one seed's work in an empty directory. `machine` wraps the command."""
    with http.server.HTTPServer(("127.0.0.1", 0), _Counting) as server:
        server.requests = 0
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        work = Work(seed, top, server.server_port)
        before = fingerprint(work.real)
        command = machine(work.command(top / "out"))
        done = subprocess.run(command, cwd=work.folder, capture_output=True, text=True)
        server.shutdown()
    after = fingerprint(work.real)
    found = [
        f"{path} has changed" for path in {*before, *after} if before.get(path) != after.get(path)
    ]
    if server.requests:
        found.append(f"the server had {server.requests} requests")
    outputs = [path for path in (top / "out").rglob("*") if path.is_file()]
    if not any(b"has-run" in path.read_bytes() for path in outputs):
        findings = json.loads(done.stdout)["findings"] if done.stdout else done.stderr
        found.append(f"the {work.actor} did not run: {findings}")
    return found
