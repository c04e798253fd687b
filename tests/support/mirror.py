"""A download site on loopback, and tarballs for it."""

import contextlib
import http.server
import io
import tarfile
import threading

_PARTS = (
    *("bin/condor_*", "sbin/condor_*", "libexec/condor", "share/condor"),
    *("lib*/*.so*", "lib*/condor", "lib/host"),
)


def pack_like_the_official_one(runtime, path):
    with tarfile.open(path, "w:gz", compresslevel=1) as tar:
        for part in (part for pattern in _PARTS for part in runtime.root.glob(pattern)):
            tar.add(part, f"condor-x-stripped/usr/{part.relative_to(runtime.root)}")
        for name in ("bin", "sbin", "lib", "libexec/condor"):
            tar.addfile(member(f"condor-x-stripped/{name.split('/')[0]}", link=f"usr/{name}"))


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
            self.send_error(404)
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
