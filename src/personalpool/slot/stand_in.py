"""A file transfer plugin that serves URLs from local files, for input and for output."""

from __future__ import annotations

import os
import re
import shutil
import sys

from personalpool.slot.setup import Setup, no_stand_in

_ALWAYS = ("osdf", "pelican", "stash")
_STRING = r'\b{}\s*=\s*"((?:\\.|[^"\\])*)"'
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")


def description(stand_ins: dict[str, str]) -> str:
    """The plugin's answer to `-classad`."""
    schemes = {prefix.partition(":")[0] for prefix in stand_ins if not prefix.startswith("/")}
    methods = ",".join(sorted({*_ALWAYS, *schemes}))
    return (
        'MultipleFileSupport = true\nPluginVersion = "1"\nPluginType = "FileTransfer"\n'
        f'SupportedMethods = "{methods}"\n'
    )


def _copy(setup: Setup, url: str, sandboxed: str, *, upload: bool) -> str:
    """Returns what went wrong, if anything did."""
    if not (local := setup.stand_in_for(url)):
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


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def main(root: str, *argv: str) -> None:
    setup, upload, failed = Setup.load(root), "-upload" in argv, False
    with open(argv[argv.index("-infile") + 1], "rb") as file:
        ads = file.read()
    with open(argv[argv.index("-outfile") + 1], "w", errors="surrogateescape") as results:
        for url, name in zip(_strings("Url", ads), _strings("LocalFileName", ads), strict=True):
            error = _copy(setup, url, name, upload=upload)
            failed |= bool(error)
            results.write(
                f"[ TransferSuccess = {not error}; TransferUrl = {_quoted(url)};"
                f" TransferFileName = {_quoted(name)}; TransferTotalBytes = 0;"
                f" TransferProtocol = {_quoted(url.partition(':')[0])};"
                + (f" TransferError = {_quoted(error)};" if error else "")
                + " ]\n"
            )
    sys.exit(failed)
