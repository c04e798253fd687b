"""Copies of the files that HTCondor cannot read as an editor on Windows saved them.

It takes any bytes and CRLF, but no byte-order mark, UTF-16 or bare CR. It also takes a blank line
among items for an item. Any other file goes to it untouched. The patterns here only find what may
need a copy.
"""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path

from personalpool.errors import SubmitError
from personalpool.spec import textfile, units

FILE_LIMIT_MB = 100
# The last line of a DAG's copy, where it shifts no line number.
_COPY_MARK = "# personalpool made this copy, and replaces it at each submission.\n"

_ITEM_FILE = re.compile(
    r"^([ \t]*queue\b[^=\n]*\bfrom[ \t]+(?:\[[^]\n]*\][ \t]*)?)(.*\S)", re.I | re.M
)
_INLINE_ITEMS = re.compile(
    r"^([ \t]*queue\b[^=\n(]*\bfrom\b[^\n(]*\([ \t]*\n)((?:(?![ \t]*\)).*\n)*)", re.I | re.M
)
_BLANK_LINE = re.compile(r"^[ \t]*\n", re.M)
_SUB_DAG = re.compile(r"^([ \t]*SUBDAG[ \t]+EXTERNAL[ \t]+\S+[ \t]+)(\S+)(.*)$", re.I | re.M)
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


class Repairs:
    """Makes copies in `folder`, and notes those that change what HTCondor would have done."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._copies = 0
        self.warnings: list[str] = []

    def description(self, text: str, cwd: Path, *, is_a_node: bool = False) -> str:
        """With lists of items that HTCondor reads as they were meant.

        A node's blank lines stay: an earlier node may write its list anew, and a copy would be old.
        """

        def without_blank_lines(items: str, name: str) -> str:
            whole, blanks = _BLANK_LINE.subn("", items)
            if blanks:
                self.warnings.append(
                    f"WARNING: {name} has {units.counted(blanks, 'blank line')}"
                    + ("." if is_a_node else ", left out here.")
                    + " HTCondor itself queues one more job for each, so delete them."
                )
            return items if is_a_node else whole

        def from_a_file(queue: re.Match[str]) -> str:
            if not os.path.isfile(cwd / queue[2]):
                return queue[0]
            items, is_readable = read(cwd / queue[2], "item list")
            whole = without_blank_lines(items, f"The item list {queue[2]}")
            if is_readable and whole == items:
                return queue[0]
            return f"{queue[1]}{self._copy('items', whole)}"

        def inline(queue: re.Match[str]) -> str:
            return queue[1] + without_blank_lines(queue[2], "The list after `queue`")

        return _ITEM_FILE.sub(from_a_file, _INLINE_ITEMS.sub(inline, text))

    def _copy(self, name: str, text: str) -> Path:
        self._copies += 1
        return save(self._folder / str(self._copies) / name, text)

    def dag_file(self, path: Path, text: str, is_readable: bool, cwd: Path) -> Path:
        """`path`, or a copy beside it: DAGMan looks for its rescue file beside the DAG it runs."""

        @functools.cache
        def submit_file(source: Path, directory: Path) -> Path:
            own, is_readable = read(source, "submit file")
            repaired = self.description(own, directory, is_a_node=True)
            return source if is_readable and repaired == own else self._copy(source.name, repaired)

        def readable(node: re.Match[str]) -> str:
            directory = cwd / _directory(node)
            source = directory / node[2]
            copy = submit_file(source, directory) if os.path.isfile(source) else source
            return node[0] if copy == source else f"{node[1]}{copy}{node[3]}"

        repaired = _NODE_FILE.sub(readable, text)
        return path if is_readable and repaired == text else _save_copy_of_dag(path, repaired)


def _save_copy_of_dag(dag: Path, text: str) -> Path:
    copy = copy_of_dag(dag)
    if os.path.lexists(copy) and not _is_replaceable(copy, text):
        raise SubmitError(
            f"HTCondor needs a copy of {dag.name}, and a file of yours has its name, {copy.name}.",
            remedy="Rename that file, or submit it in place of this one.",
        )
    return save(copy, text.removesuffix("\n") + "\n" + _COPY_MARK)


def _is_replaceable(copy: Path, text: str) -> bool:
    if copy.is_symlink() or not copy.is_file():
        return False
    present = copy.read_bytes()
    # A copy from before 0.4.0 has no mark. It has the same text, or names copies in a pool.
    return (
        present.endswith(_encode(_COPY_MARK)) or present == _encode(text) or b"/jobs.d/" in present
    )


def sub_dags(dag: str) -> list[tuple[str, Path]]:
    """The file of each, and the directory in which it runs."""
    return [(node[2], _directory(node)) for node in _SUB_DAG.finditer(dag)]


def node_file(dag: str, name: str) -> Path | None:
    nodes = (node for node in _NODE_FILE.finditer(dag) if node[1].split()[1] == name)
    return next((_directory(node) / node[2] for node in nodes), None)


def node_files(dag: str) -> list[Path]:
    return [_directory(node) / node[2] for node in _NODE_FILE.finditer(dag)]


def _directory(node: re.Match[str]) -> Path:
    found = re.search(r"\sDIR\s+(\S+)", node[3], re.IGNORECASE)
    return Path(found[1] if found else "")


def copy_of_dag(path: Path) -> Path:
    return path.with_name(f"{path.name}.utf8")
