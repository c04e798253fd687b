"""A file transfer plugin that serves URLs from local files, for input and for output."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence

from personalpool.slot.setup import Setup, no_stand_in

_ALWAYS = ("osdf", "pelican", "stash")
_STRING = r'\b{}\s*=\s*"((?:\\.|[^"\\])*)"'
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")


def description(urls: Iterable[str]) -> str:
    """The answer to `-classad` of a plugin for the schemes of these URLs."""
    schemes = {url.partition(":")[0] for url in urls if not url.startswith("/")}
    methods = ",".join(sorted({*_ALWAYS, *schemes}))
    return (
        'MultipleFileSupport = true\nPluginVersion = "1"\nPluginType = "FileTransfer"\n'
        f'SupportedMethods = "{methods}"\n'
    )


def _copy(url: str, sandboxed: str, local: str | None, *, upload: bool) -> str:
    """Copy one file or directory. Return what went wrong, or an empty string."""
    if not local:
        return no_stand_in(url)
    source, target = (sandboxed, local) if upload else (local, sandboxed)
    try:
        os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
        if "pack=" in url and not upload:
            shutil.unpack_archive(source, os.path.dirname(os.path.abspath(target)))
        elif os.path.isdir(source) and (upload or "recursive" in url.partition("?")[2]):
            shutil.copytree(source, target.partition("?")[0], dirs_exist_ok=True)
        elif os.path.isdir(source):
            return f"{url} is a directory. Add ?recursive to it."
        else:
            shutil.copyfile(source, target)
    except OSError as error:
        return f"The stand-in for {url} cannot be used: {error.filename}: {error.strerror}."
    return ""


def _strings(name: str, ads: bytes) -> list[str]:
    """This runs without the ClassAd library, on ads that HTCondor itself has printed."""

    def unescape(found: re.Match[bytes]) -> bytes:
        return bytes([int(found[1], 8)]) if len(found[1]) == 3 else found[1]

    found = re.findall(_STRING.format(name).encode(), ads, re.IGNORECASE)
    return [os.fsdecode(_ESCAPE.sub(unescape, text)) for text in found]


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def requested(argv: Sequence[str]) -> list[tuple[str, str]]:
    """Each URL that HTCondor asks for, with its file in the sandbox."""
    with open(argv[argv.index("-infile") + 1], "rb") as file:
        ads = file.read()
    return list(zip(_strings("Url", ads), _strings("LocalFileName", ads), strict=True))


def results_file(argv: Sequence[str]) -> str:
    return argv[argv.index("-outfile") + 1]


def serve(transfers: list[tuple[str, str, str | None]], results: str, *, upload: bool) -> bool:
    """Each has a URL, a file in the sandbox and a local one. Returns whether all succeeded."""
    errors = [_copy(url, name, local, upload=upload) for url, name, local in transfers]
    with open(results, "w", errors="surrogateescape") as file:
        for (url, name, _), error in zip(transfers, errors, strict=True):
            file.write(
                f"[ TransferSuccess = {not error}; TransferUrl = {quoted(url)};"
                f" TransferFileName = {quoted(name)}; TransferTotalBytes = 0;"
                f" TransferProtocol = {quoted(url.partition(':')[0])};"
                + (f" TransferError = {quoted(error)};" if error else "")
                + " ]\n"
            )
    return not any(errors)


def main(root: str, *argv: str) -> None:
    setup = Setup.load(root)
    transfers = [(url, name, setup.stand_in_for(url)) for url, name in requested(argv)]
    sys.exit(not serve(transfers, results_file(argv), upload="-upload" in argv))
