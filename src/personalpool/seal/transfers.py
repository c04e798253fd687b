"""The file transfer plugin of a rehearsal. It downloads inputs, and uploads nothing.

What a job sends to a URL is kept in the pool's directory, where a later job finds it.
"""

from __future__ import annotations

import os
import subprocess
import sys

from personalpool.seal import plan as plans
from personalpool.slot import stand_in
from personalpool.slot.setup import Setup

# Those of HTCondor's curl_plugin.
DOWNLOADED = ("http", "https", "ftp", "file", "dav", "davs")


def kept_at(root: str, url: str) -> str:
    scheme, _, rest = url.partition("?")[0].partition("://")
    names = [name for name in rest.split("/") if name not in ("", ".", "..")]
    return os.path.join(plans.uploads_dir(root), scheme, *names)


def _download(root: str, transfers: list[tuple[str, str]], results_file: str) -> bool:
    """With HTCondor's own plugin, whose results are added to ours."""
    requests, results = f"{results_file}.in", f"{results_file}.out"
    with open(requests, "w", errors="surrogateescape") as file:
        for url, name in transfers:
            file.write(f"[ Url = {stand_in.quoted(url)}; LocalFileName = {stand_in.quoted(name)} ]")
    plugin = plans.SealPlan.load(root).curl_plugin
    status = subprocess.call([plugin, "-infile", requests, "-outfile", results])
    with open(results, "rb") as theirs, open(results_file, "ab") as ours:
        ours.write(theirs.read())
    for path in (requests, results):
        os.unlink(path)
    return status == 0


def main(root: str, *argv: str) -> None:
    setup, upload = Setup.load(root), "-upload" in argv
    served, downloads = [], []
    for url, name in stand_in.requested(argv):
        local = setup.stand_in_for(url)
        if not local and (upload or os.path.exists(kept_at(root, url))):
            local = kept_at(root, url)
        if local or url.partition(":")[0] not in DOWNLOADED:
            served.append((url, name, local))
        else:
            downloads.append((url, name))
    results_file = stand_in.results_file(argv)
    succeeded = stand_in.serve(served, results_file, upload=upload)
    if downloads:
        succeeded &= _download(root, downloads, results_file)
    sys.exit(not succeeded)
