"""The statements of one DAG file, as HTCondor's `dag_parser.cpp` finds them."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from personalpool.workfiles.submit import SubmitFile
from personalpool.workfiles.text import BLANKS, WorkFile

JOB_COMMANDS = ("JOB", "FINAL", "SERVICE", "PROVISIONER")
NODE_COMMANDS = (*JOB_COMMANDS, "SUBDAG")
OUTPUT_COMMANDS = ("DOT", "NODE_STATUS_FILE", "JOBSTATE_LOG")  # each names a file of DAGMan's
COMMANDS = (
    *(*NODE_COMMANDS, *OUTPUT_COMMANDS, "SPLICE", "INCLUDE", "SUBMIT_DESCRIPTION", "PARENT"),
    *("WEAK", "SCRIPT", "VARS", "RETRY", "ABORT_DAG_ON", "PRIORITY", "PRE_SKIP", "TOLERANCE"),
    *("DONE", "CATEGORY", "MAXJOBS", "CONFIG", "ENV", "SET_JOB_ATTR", "SAVE_POINT_FILE", "REJECT"),
    *("CONNECT", "PIN_IN", "PIN_OUT"),
)
_ABOUT_A_NODE = (
    *("VARS", "RETRY", "ABORT_DAG_ON", "PRIORITY", "PRE_SKIP", "TOLERANCE", "DONE", "CATEGORY"),
    *("SAVE_POINT_FILE", "PIN_IN", "PIN_OUT"),
)

# Quotes may begin anywhere in a word, and only within them does a backslash escape.
_QUOTED = re.compile(r"""(["'])((?:\\.|(?!\1)[^\\])*)\1""")
_WORD_PATTERN = r"""(?:[^ \t\r"']+|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|["'])+"""
_WORD = re.compile(_WORD_PATTERN)
_VARIABLE = re.compile(rf"""[ \t\r]*([^ \t\r="']+)[ \t\r]*=[ \t\r]*({_WORD_PATTERN})""")
# Which comes first tells: items may look like a DAG's lines, and a DAG may hold descriptions.
_TELLING_LINE = re.compile(
    r"^[ \t]*(?:(?P<dag>(?:JOB|FINAL|SUBDAG|SPLICE|SUBMIT.DESCRIPTION)[ \t]+[^\s=]+[ \t]+[^\s=]"
    r"|INCLUDE[ \t]+[^\s=:]+$)|queue\b(?![ \t]*=))",
    re.IGNORECASE | re.MULTILINE,
)


def is_a_dag(path: Path) -> bool:
    """As opposed to a submit file. A pipe is not read, because it could not be read again."""
    if path.suffix.lower() == ".dag" or not os.path.isfile(path):
        return path.suffix.lower() == ".dag"
    first = _TELLING_LINE.search(SubmitFile.read(path).text)
    return bool(first and first["dag"])


class Line(NamedTuple):
    """One as DAGMan reads it: several of the file's, where they end in a backslash."""

    first: int
    last: int
    text: str


class Word(NamedTuple):
    written: str
    line: Line
    start: int  # in that line's text

    @property
    def keyword(self) -> str:
        return self.written.upper().replace("-", "_")

    @property
    def name(self) -> str:
        """Its quotes are part of a node's name."""
        return _unescaped(self.written, keep_quotes=True)

    @property
    def path(self) -> str:
        return _unescaped(self.written, keep_quotes=False)


def _unescaped(word: str, *, keep_quotes: bool) -> str:
    def plain(quoted: re.Match[str]) -> str:
        text = re.sub(r"\\(.)", r"\1", quoted[2])
        return quoted[1] + text + quoted[1] if keep_quotes else text

    return _QUOTED.sub(plain, word) if '"' in word or "'" in word else word


def quoted(path: str | Path) -> str:
    """The word that names this file."""
    text = str(path)
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"' if re.search("[\\s\"']", text) else text


class Script(NamedTuple):
    when: str  # PRE, POST or HOLD
    node: str
    program: Word
    debug_file: Word | None


@dataclass(eq=False)
class DagStatement:
    """What it lacks of its command's arguments is None, or empty."""

    file: DagFile = field(repr=False)
    line: Line
    command: str  # in capitals, with `_` for `-`. It may be one that DAGMan does not know.
    words: list[Word]  # after the command, and after the EXTERNAL or PARENT that belongs to it
    description: SubmitFile | None = None  # one that follows in braces, or after @=
    closing: Line | None = None  # the line that ends that description

    @property
    def first(self) -> int:
        return self.line.first

    @property
    def last(self) -> int:
        return (self.closing or self.line).last

    @property
    def name(self) -> str:
        """Of the node, splice or description that it defines or is about."""
        return self.words[0].name if self.words else ""

    @property
    def names_a_file(self) -> Word | None:
        """The submit file, DAG, config or file of DAGMan's that it names."""
        if self.command in (*NODE_COMMANDS, "SPLICE", "SAVE_POINT_FILE"):
            return self.words[1] if self.words[1:] and not self.description else None
        is_about_a_file = self.command in (*OUTPUT_COMMANDS, "INCLUDE", "CONFIG")
        return self.words[0] if is_about_a_file and self.words else None

    @functools.cached_property
    def options(self) -> dict[str, Word]:
        """A node's or a splice's NOOP and DONE, and DIR with its directory."""
        found, words = {}, iter(self.words[2:])
        for word in words if self.command in (*NODE_COMMANDS, "SPLICE") else ():
            found[word.keyword] = next(words, word) if word.keyword == "DIR" else word
        return found

    @property
    def directory(self) -> str:
        return self.options["DIR"].path if "DIR" in self.options else ""

    @property
    def parents_and_children(self) -> tuple[list[str], list[str]]:
        keywords = [word.keyword for word in self.words]
        split = keywords.index("CHILD") if "CHILD" in keywords else len(keywords)
        children = [word.name for word in self.words[split:] if word.keyword != "CHILD"]
        return [word.name for word in self.words[:split]], children

    @property
    def is_weak(self) -> bool:
        """Whether it is a PARENT statement whose children run even if a parent fails."""
        return self.line.text.upper().startswith("WEAK")

    @property
    def nodes_referred_to(self) -> list[str]:
        """The nodes and splices that must have been defined."""
        if self.command == "PARENT":
            return list(itertools.chain(*self.parents_and_children))
        if script := self.script:
            return [script.node]
        return [self.name] if self.command in _ABOUT_A_NODE and self.words else []

    @property
    def placement(self) -> str:
        """APPEND or PREPEND, if a VARS statement has one."""
        keyword = self.words[1].keyword if self.words[1:] else ""
        return keyword if keyword in ("APPEND", "PREPEND") else ""

    @property
    def variables(self) -> dict[str, str]:
        """Those of a VARS statement, up to the first that cannot be read."""
        found, rest = {}, self.words[2 if self.placement else 1 :]
        position = rest[0].start if rest else len(self.line.text)
        while pair := _VARIABLE.match(self.line.text, position):
            value = _unescaped(pair[2], keep_quotes=True)
            found[re.sub(r"^\+", "My.", pair[1])] = value[1:-1] if value[0] in "\"'" else value
            position = pair.end()
        return found

    @property
    def script(self) -> Script | None:
        words, debug_file = self.words if self.command == "SCRIPT" else [], None
        while words[3:] and words[0].keyword in ("DEFER", "DEBUG"):  # each has two arguments
            debug_file = words[1] if words[0].keyword == "DEBUG" else debug_file
            words = words[3:]
        if not words[2:] or words[0].keyword not in ("PRE", "POST", "HOLD"):
            return None
        return Script(words[0].keyword, words[1].name, words[2], debug_file)


class DagFile(WorkFile):
    KIND = "DAG"

    @functools.cached_property
    def statements(self) -> list[DagStatement]:
        found, rest = [], self._meaningful_lines()
        for line in _joined(rest):
            command, *words = _words(line) or [Word("", line, 0)]
            statement = DagStatement(self, line, command.keyword, words)
            second = words[0].keyword if words else ""
            if (statement.command, second) == ("SUBDAG", "EXTERNAL"):
                statement.words = words[1:]
            elif (statement.command, second) == ("WEAK", "PARENT"):
                statement.command, statement.words = "PARENT", words[1:]
            elif statement.command in (*JOB_COMMANDS, "SUBMIT_DESCRIPTION") and words[1:]:
                self._read_description(statement, rest)
            found.append(statement)
        return found

    def _meaningful_lines(self) -> Iterator[Line]:
        for number, text in enumerate(self.lines, 1):
            text = text.strip(BLANKS)
            if text and not text.startswith(("#", "//")):
                yield Line(number, number, text)

    def _read_description(self, statement: DagStatement, rest: Iterator[Line]) -> None:
        """If one begins here. A node's options follow its closing word, and take their place."""
        name, opening = statement.words[:2]
        if not opening.path.startswith(("{", "@=")):
            return
        closing = "}" if opening.path.startswith("{") else "@" + opening.path[2:]
        first, body = statement.line.last + 1, list[str]()
        for line in rest:
            if line.text == closing or line.text.startswith(f"{closing} "):
                statement.words, statement.closing = [name, *_words(line)], line
                break
            # DAGMan drops comments and empty lines, so they do not end a continued line.
            filler = "\\" if body and body[-1].rstrip(BLANKS).endswith("\\") else ""
            body += [filler] * (line.first - first - len(body)) + [self.lines[line.first - 1]]
        statement.description = SubmitFile.inline(self.path, first, body)

    def with_words(self, texts: Mapping[Word, str]) -> dict[Line, str]:
        """The lines that change if these words get other text, for `replaced`."""
        lines: dict[Line, str] = {}
        for word in sorted(texts, key=lambda word: -word.start):
            text = lines.get(word.line, word.line.text)
            end = word.start + len(word.written)
            lines[word.line] = text[: word.start] + texts[word] + text[end:]
        return lines


def _joined(lines: Iterator[Line]) -> Iterator[Line]:
    """It takes from `lines` only as it goes. DAGMan drops a last line that ends in a backslash."""
    for start in lines:
        parts = []
        for line in itertools.chain([start], lines):
            parts.append(line.text.removesuffix("\\"))
            if not line.text.endswith("\\"):
                yield Line(start.first, line.last, " ".join(parts))
                break


def _words(line: Line) -> list[Word]:
    return [Word(found[0], line, found.start()) for found in _WORD.finditer(line.text)]
