"""A download site on loopback, and tarballs for it."""

import contextlib
import http.server
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from pathlib import Path

_TOP = "condor-25.0.3-1-x86_64_Debian12-stripped"
_RPATH = "$ORIGIN/../lib:$ORIGIN/../lib/condor"
_LINKS = {
    "bin": "usr/bin",
    "sbin": "usr/sbin",
    "lib": "usr/lib",
    "libexec": "usr/libexec/condor",
    "examples": "usr/share/doc/condor/examples/etc",
    "etc/examples": "../examples",
    "usr/lib/condor/lib": "..",
    "usr/libexec/condor/apptainer": "../apptainer",
}


def pack_like_the_official_one(runtime, path, *, absolute_link=True):
    """As upstream's make-tarball-from-debs: all libraries in usr/lib, one RPATH, and its links."""
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, _TOP)
        for part in ("bin", "sbin", "libexec/condor"):
            shutil.copytree(
                (runtime.libexec if "/" in part else runtime.root / part),
                tree / "usr" / part,
                symlinks=True,
            )
        for part in ("etc", "usr/lib/condor"):
            (tree / part).mkdir(parents=True)
        for pattern in ("lib*/*.so*", "lib*/condor/*.so*", "lib/host/*"):
            for library in runtime.root.glob(pattern):
                shutil.copy(library, tree / "usr/lib", follow_symlinks=False)
        patchelf = Path(sys.executable).with_name("patchelf")
        for file in [*tree.glob("usr/*bin/*"), *tree.glob("usr/libexec/condor/*")]:
            if file.is_file() and not file.is_symlink() and file.read_bytes()[:4] == b"\x7fELF":
                command = [patchelf, "--force-rpath", "--set-rpath", _RPATH, file]
                subprocess.run(command, capture_output=True)  # it refuses a static program
        links = _LINKS | ({"etc/blah.config": "/etc/blahp/blah.config"} if absolute_link else {})
        for name, target in links.items():
            if not os.path.lexists(tree / name):  # the runtime may be a tarball itself
                (tree / name).symlink_to(target)
        with tarfile.open(path, "w:gz", compresslevel=1) as tar:
            tar.add(tree, _TOP)


def member(name, *, link=None, **fields):
    info = tarfile.TarInfo(name)
    if link:
        info.type, info.linkname = tarfile.SYMTYPE, link
    for field, value in fields.items():
        setattr(info, field, value)
    return info


def archive(*members, content=b""):
    """An uncompressed tar archive, whose files all hold `content` unless they claim a size."""
    data = io.BytesIO()
    for info in members:
        body = content if info.isfile() else b""
        info.size = info.size or len(body)
        data.write(info.tobuf() + body + b"\0" * (-len(body) % 512))
    return data.getvalue() + b"\0" * 1024


class Mirror(http.server.ThreadingHTTPServer):
    """Serves `files`. Each entry of `faults` spoils one download: cut, stall or a status."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.served = {}, [], []
        self.missing = 404  # the status for a file that it lacks
        self.closing = threading.Event()

    @contextlib.contextmanager
    def running(self):
        with self:
            threading.Thread(target=self.serve_forever, args=[0.01]).start()
            try:
                yield self
            finally:
                self.closing.set()
                self.shutdown()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if (data := self.server.files.get(self.path)) is None:
            self.send_error(self.server.missing)
            return
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.server.served.append(self.path)
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(data[:1000] if fault else data)
        if fault == "stall":
            self.server.closing.wait()

    def log_message(self, *args):
        pass
