"""Copies of the files that HTCondor cannot read as an editor on Windows saved them.

It takes any bytes and CRLF, but no byte-order mark, UTF-16 or bare CR. Any other file goes to it
untouched. The patterns here only find the further files that may need a copy.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from personalpool.spec import textfile

FILE_LIMIT_MB = 100

_ITEM_FILE = re.compile(
    r"^([ \t]*queue\b[^=\n]*\bfrom[ \t]+(?:\[[^]\n]*\][ \t]*)?)(.*\S)", re.I | re.M
)
_NODE_FILE = re.compile(
    r"^([ \t]*(?:JOB|NODE|FINAL|SERVICE)[ \t]+\S+[ \t]+)([^\s{]+)(.*)$", re.I | re.M
)


def read(path: str | os.PathLike[str], kind: str) -> tuple[str, bool]:
    """The file's text, and whether HTCondor reads the same from the file itself."""
    data = textfile.read_bytes(path, kind, FILE_LIMIT_MB)
    text = textfile.decode(data, f"The {kind} {os.fspath(path)}", errors="surrogateescape")
    same = _encode(text).rstrip(b"\n") == data.replace(b"\r\n", b"\n").rstrip(b"\n")
    return text, same and os.path.isfile(path)  # a pipe cannot be read twice


def save(path: Path, text: str) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(_encode(text))
    return path


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def with_readable_items(text: str, cwd: Path, folder: Path) -> str:
    """A submit description whose `queue from` names files that HTCondor can read."""

    def readable(queue: re.Match[str]) -> str:
        if not os.path.isfile(cwd / queue[2]):
            return queue[0]
        items, is_readable = read(cwd / queue[2], "item list")
        return (
            queue[0]
            if is_readable
            else f"{queue[1]}{save(folder / f'items{queue.start()}', items)}"
        )

    return _ITEM_FILE.sub(readable, text)


def submit_file(path: Path, cwd: Path, folder: Path) -> Path:
    """`path`, or a copy in `folder`."""
    text, is_readable = read(path, "submit file")
    repaired = with_readable_items(text, cwd, folder)
    return path if is_readable and repaired == text else save(folder / path.name, repaired)


def node_file(dag: str, name: str) -> Path | None:
    nodes = (node for node in _NODE_FILE.finditer(dag) if node[1].split()[1] == name)
    return next((_directory(node) / node[2] for node in nodes), None)


def node_files(dag: str) -> list[Path]:
    return [_directory(node) / node[2] for node in _NODE_FILE.finditer(dag)]


def _directory(node: re.Match[str]) -> Path:
    found = re.search(r"\sDIR\s+(\S+)", node[3], re.IGNORECASE)
    return Path(found[1] if found else "")


def dag_file(path: Path, text: str, is_readable: bool, cwd: Path, folder: Path) -> Path:
    """`path`, or a copy beside it: DAGMan looks for its rescue file beside the DAG that it runs."""
    copies: dict[Path, Path] = {}

    def readable(node: re.Match[str]) -> str:
        directory = cwd / _directory(node)
        source = directory / node[2]
        if source not in copies and os.path.isfile(source):
            copies[source] = submit_file(source, directory, folder / str(len(copies)))
        copy = copies.get(source, source)
        return node[0] if copy == source else f"{node[1]}{copy}{node[3]}"

    repaired = _NODE_FILE.sub(readable, text)
    return path if is_readable and repaired == text else save(copy_of_dag(path), repaired)


def copy_of_dag(path: Path) -> Path:
    return path.with_name(f"{path.name}.utf8")
