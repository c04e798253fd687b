"""Short names for jobs, which say what they are and keep what tells one job from another."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from personalpool.report.rows import JobRecord

_MOST_LETTERS = 40
_CONTEXT = 10  # letters that stay in front of the first one that differs
_CUT = "\u2026"
_PIECE = re.compile(r"[^ /]+[ /]?|[ /]")  # a word or a part of a path, with its separator


class Label(NamedTuple):
    kind: str  # "node", "DAG", "arguments" or "job"
    text: str


class _Alike(NamedTuple):
    """What the arguments of all of a program's jobs have in common."""

    pieces: set[tuple[int, str]]  # each with its place
    prefix: str


class Labels:
    def __init__(self, jobs: Sequence[JobRecord]) -> None:
        self._jobs = jobs
        self._alike: dict[str, _Alike] = {}

    def label(self, job: JobRecord) -> Label:
        if job.row.node:
            return Label("node", job.row.node)
        if job.own_dag:
            return Label("DAG", job.own_dag.name)
        if job.row.arguments:
            return Label("arguments", self.arguments(job))
        return Label("job", job.row.id)

    def name(self, job: JobRecord) -> str:
        """Like "job 2.0 of node fit", or "job 1.7 with arguments 300"."""
        kind, text = self.label(job)
        word = {"node": "of", "arguments": "with"}.get(kind)
        return f"job {job.row.id} {word} {kind} {text}" if word else f"{kind} {text}"

    def listed(self, jobs: Sequence[JobRecord]) -> tuple[str, list[str]]:
        """A heading like "Arguments", and a text for each job under it."""
        labels = [self.label(job) for job in jobs]
        kinds, texts = {kind for kind, _ in labels}, [text for _, text in labels]
        if len(kinds) > 1 or len(set(texts)) < len(texts):
            return "Jobs", [self._with_id(job) for job in jobs]
        [kind] = kinds
        plural = "s" if jobs[1:] and kind != "arguments" else ""
        return kind[0].upper() + kind[1:] + plural, texts

    def _with_id(self, job: JobRecord) -> str:
        kind, text = self.label(job)
        return job.row.id if kind == "job" else f"{job.row.id} ({kind} {text})"

    def arguments(self, job: JobRecord) -> str:
        """Long ones are cut where they are like those of the program's other jobs."""
        text = job.row.arguments
        if len(text) > _MOST_LETTERS:
            alike = self._alike_in(job.program)
            text = _without(alike.pieces, text)
            if len(text) > _MOST_LETTERS and len(alike.prefix) > _CONTEXT:
                text = _CUT + text[len(alike.prefix) - _CONTEXT :]
        return text if len(text) <= _MOST_LETTERS else text[: _MOST_LETTERS - 1] + _CUT

    def _alike_in(self, program: str) -> _Alike:
        if program not in self._alike:
            arguments = {job.row.arguments for job in self._jobs if job.program == program}
            texts = [text for text in arguments if len(text) > _MOST_LETTERS]
            every = (set(_numbered_pieces(text)) for text in texts)
            pieces = set.intersection(*every) if texts[1:] else set()
            shortened = [_without(pieces, text) for text in texts]
            prefix = os.path.commonprefix(shortened)  # noqa: RUF071 - these are no paths
            self._alike[program] = _Alike(pieces, prefix if texts[1:] else "")
        return self._alike[program]


def _numbered_pieces(text: str) -> list[tuple[int, str]]:
    return list(enumerate(_PIECE.findall(text)))


def _without(shared: set[tuple[int, str]], text: str) -> str:
    """One mark stands for each run of shared pieces. An option stays with a value that differs."""
    pieces, kept = _numbered_pieces(text), list[str]()
    for place, piece in pieces:
        is_needed_by_next = piece.startswith("-") and not shared.issuperset(
            pieces[place + 1 : place + 2]
        )
        if (place, piece) not in shared or is_needed_by_next:
            kept.append(piece)
            continue
        if kept and kept[-1].startswith(_CUT):
            kept.pop()
        kept.append(_CUT + (piece[-1] if piece[-1] in " /" else ""))
    return "".join(kept)
