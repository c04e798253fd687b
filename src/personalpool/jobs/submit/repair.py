"""Copies of the files that HTCondor cannot read as an editor on Windows saved them.

HTCondor also takes a blank line among items for an item. Any other file goes to it untouched.
"""

from __future__ import annotations

import functools
import os
from pathlib import Path

from personalpool.errors import SubmitError
from personalpool.spec import units
from personalpool.workfiles.dag import JOB_COMMANDS, DagFile, quoted
from personalpool.workfiles.submit import Statement, SubmitFile
from personalpool.workfiles.text import WorkFile, encode, save

_COPY_MARK = "# personalpool made this copy, and replaces it at each submission.\n"


class Repairs:
    """Makes copies in `folder`, and notes those that change what HTCondor would have done."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._copies = 0
        self.warnings: list[str] = []

    def description(self, file: SubmitFile, cwd: Path, *, is_a_node: bool = False) -> str:
        """Its text, with lists of items that HTCondor reads as they were meant.

        A node's blank lines stay: an earlier node may write its list anew, and a copy would be old.
        """
        lines = list(file.lines)
        for queue in reversed(file.queues):
            lines[queue.first - 1 : queue.last] = self._queue(file, queue, cwd, is_a_node)
        return "\n".join(lines)

    def _queue(self, file: SubmitFile, queue: Statement, cwd: Path, is_a_node: bool) -> list[str]:
        lines, loop = file.lines_of(queue), queue.loop
        if loop and loop.mode == "from" and loop.has_items_below:
            return self._without_blank_lines(lines, "The list after `queue`", is_a_node)
        if not (loop and os.path.isfile(cwd / loop.items_file)):
            return lines
        items = WorkFile.read(cwd / loop.items_file)
        rows = items.lines[:-1]
        kept = self._without_blank_lines(rows, f"The item list {loop.items_file}", is_a_node)
        if items.is_readable_as_saved and kept == rows:
            return lines
        copy = self._copy("items", "".join(f"{row}\n" for row in kept))
        return [f"queue {queue.value.removesuffix(loop.items)}{copy}"]

    def _without_blank_lines(self, rows: list[str], subject: str, is_a_node: bool) -> list[str]:
        kept = [row for row in rows if row.strip(" \t")]
        if blanks := len(rows) - len(kept):
            self.warnings.append(
                f"WARNING: {subject} has {units.counted(blanks, 'blank line')}"
                + ("." if is_a_node else ", left out here.")
                + " HTCondor itself queues one more job for each, so delete them."
            )
        return rows if is_a_node else kept

    def _copy(self, name: str, text: str) -> Path:
        self._copies += 1
        return save(self._folder / str(self._copies) / name, text)

    def dag_file(self, dag: DagFile, cwd: Path) -> Path:
        """Its path, or that of a copy beside it, where DAGMan looks for its rescue file."""

        @functools.cache
        def copy_of(name: str, directory: str) -> Path | None:
            if not os.path.isfile(path := cwd / directory / name):
                return None
            file = SubmitFile.read(path)
            text = self.description(file, cwd / directory, is_a_node=True)
            is_sound = file.is_readable_as_saved and text == file.text
            return None if is_sound else self._copy(path.name, text)

        copies = {}
        for statement in dag.statements:
            word = statement.names_a_file if statement.command in JOB_COMMANDS else None
            if word and (copy := copy_of(word.path, statement.directory)):
                copies[word] = quoted(copy)
        if dag.is_readable_as_saved and not copies:
            return dag.path
        return _save_copy_of_dag(dag.path, dag.replaced(dag.with_words(copies)))

    def renew_copy_of_dag(self, copy: Path, cwd: Path) -> None:
        """If DAGMan ran a copy, make that agree with the user's files as they are now."""
        original = copy.with_suffix("")
        if copy == copy_of_dag(original) and original.is_file():
            dag = DagFile.read(original)
            if self.dag_file(dag, cwd) != copy:
                _save_copy_of_dag(original, dag.text)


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
    return present.endswith(encode(_COPY_MARK)) or present == encode(text) or b"/jobs.d/" in present


def copy_of_dag(path: Path) -> Path:
    return path.with_name(f"{path.name}.utf8")
