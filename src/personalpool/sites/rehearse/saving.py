"""Which of an evicted job's files HTCondor puts into its next sandbox, and the lines for more."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from personalpool.htcondor.ads import Ad
from personalpool.sites.check.rules.base import add, write
from personalpool.sites.findings import in_words
from personalpool.slot.setup import is_within
from personalpool.workfiles.submit import SubmitFile

_COMMANDS = (
    *("should_transfer_files", "when_to_transfer_output"),
    *("transfer_output_files", "transfer_checkpoint_files"),
)
_TO_THE_TOP = "Have the job keep {} in its top directory, whose files are saved without a list."
_INTO_A_DIRECTORY = (
    "Have the job write {} in a directory that it makes first, and list the directory instead."
)


@dataclass(frozen=True)
class Saving:
    """What a job's description says. A list is None if it is not given."""

    on_evict: bool = False
    checkpoint_code: int | None = None
    output_files: tuple[str, ...] | None = None
    checkpoint_files: tuple[str, ...] | None = None
    preserves_paths: bool = False
    in_place: bool = False  # it runs on a shared file system, so its directory stays
    as_written: Mapping[str, str] = field(default_factory=dict)  # commands, with their macros
    own_words: Collection[str] = ()  # its number and its arguments, if its file has other jobs

    @classmethod
    def from_ad(cls, ad: Ad, source: SubmitFile, *, in_place: bool, is_one_of_many: bool) -> Saving:
        has_checkpoints = ad.is_true("WantFTOnCheckpoint")
        process = ad.integer("PersonalPoolProcess") or ad.integer("ProcId")
        arguments = (ad.text("Arguments") or ad.text("Args")).split()
        words = [str(process), *(PurePath(each).stem for each in arguments)]
        return cls(
            on_evict=ad.text("WhenToTransferOutput") == "ON_EXIT_OR_EVICT",
            checkpoint_code=ad.integer("SuccessCheckpointExitCode") if has_checkpoints else None,
            output_files=_names(ad.get("TransferOutput")),
            checkpoint_files=_names(ad.get("TransferCheckpoint")),
            preserves_paths=ad.is_true("PreserveRelativePaths"),
            in_place=in_place,
            as_written={name: source.value(name) for name in _COMMANDS if source.get(name)},
            own_words=list(filter(None, words)) if is_one_of_many else (),
        )

    @property
    def is_asked_for(self) -> bool:
        return self.on_evict or self.checkpoint_code is not None

    def saves_at_eviction(self, path: str) -> bool:
        return self.on_evict and self._restores(self.output_files, path)

    def saves_at_checkpoint(self, path: str) -> bool:
        return self.checkpoint_code is not None and self._restores(self._checkpoint_list, path)

    @property
    def _checkpoint_list(self) -> tuple[str, ...] | None:
        return self.output_files if self.checkpoint_files is None else self.checkpoint_files

    def _restores(self, listed: tuple[str, ...] | None, path: str) -> bool:
        """Whether the file comes back under the same name."""
        if os.path.isabs(path):
            return False
        if listed is None:
            return "/" not in path
        # Otherwise `a/b` comes back as `b`, and so does the content of `a/`.
        whole = (name for name in listed if self.preserves_paths or "/" not in name)
        return any(is_within(path, os.path.normpath(name)) for name in whole)

    def missing_at_eviction(self, present: Collection[str]) -> list[str]:
        return _missing(self.output_files, present)

    def missing_at_checkpoint(self, present: Collection[str]) -> list[str]:
        return _missing(self._checkpoint_list, present)

    def lines_for_checkpoints(self, state: Collection[str]) -> list[str]:
        """What makes each checkpoint hold `state`."""
        added = _new_names(self.checkpoint_files or (), state)
        return [self._extending("transfer_checkpoint_files", added), *self._for_all_jobs(added)]

    def lines_for_evictions(
        self,
        state: Collection[str],
        present: Collection[str],
        results: Collection[str],
        tested: Collection[str],
    ) -> list[str]:
        """What makes an eviction save `state`.

        `present` are the paths that the job had when it was evicted, `results` those that it
        had written in the end, and `tested` those whose absence it goes by.
        """
        lines, added, listed = [], [], self.output_files
        if self.as_written.get("should_transfer_files", "").upper() == "IF_NEEDED":
            lines.append(self._setting("should_transfer_files", "YES"))  # or it would be refused
        if not self.on_evict:
            lines.append(self._setting("when_to_transfer_output", "ON_EXIT_OR_EVICT"))
        settings = list(lines)
        if unsaved := [path for path in state if not self._restores(listed, path)]:
            # With a list, nothing else comes back by itself.
            by_themselves = [name for name in results if "/" not in name]
            added = _new_names(listed or (), [*by_themselves, *state] if listed is None else state)
            lines.append(self._extending("transfer_output_files", added))
            listed = (*(listed or ()), *added)
        missing = _missing(listed, present)
        # An empty result would make a job that skips what is done skip its work.
        if telling := [name for name in missing if name in tested and name in results]:
            if self.output_files is None:
                return [*settings, _TO_THE_TOP.format(in_words(unsaved))]
            return [*lines, _INTO_A_DIRECTORY.format(in_words(telling))]
        if missing:
            lines.append(f"Have the job make that first. In a shell: {_making(missing, results)}")
        return [*lines, *self._for_all_jobs([*added, *missing])]

    def _setting(self, command: str, value: str) -> str:
        line = f"{command} = {value}"
        return write(line) if command in self.as_written else add(line)

    def _extending(self, command: str, names: list[str]) -> str:
        written = self.as_written.get(command, "").strip('"')
        return self._setting(command, ", ".join(filter(None, [written, *names])))

    def _for_all_jobs(self, names: list[str]) -> list[str]:
        for name in names:
            for word in self.own_words:
                if re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", name):
                    return [f"If the name {name} differs from job to job, write it with a macro."]
        return []


def _names(text: object) -> tuple[str, ...] | None:
    if not isinstance(text, str):
        return None
    return tuple(filter(None, map(str.strip, text.split(","))))


def _missing(listed: Iterable[str] | None, present: Collection[str]) -> list[str]:
    """One of these makes a transfer fail as a whole."""
    return [
        name
        for name in listed or ()
        if not any(is_within(path, os.path.normpath(name)) for path in present)
    ]


def _new_names(listed: Collection[str], state: Iterable[str]) -> list[str]:
    """A file in a directory is saved by naming the directory."""
    names = dict.fromkeys(path.partition("/")[0] for path in state)
    return [name for name in names if name not in listed]


def _making(names: list[str], results: Collection[str]) -> str:
    """A shell line that makes these outputs, empty."""
    directories, files = [], []
    for name in names:
        if name.endswith("/") or any(path.startswith(f"{name}/") for path in results):
            directories.append(name)
        else:
            directories.append(os.path.dirname(name))
            files.append(name)
    commands = []
    if directories := list(dict.fromkeys(filter(None, directories))):
        commands.append(shlex.join(["mkdir", "-p", *directories]))
    if files:
        commands.append(shlex.join(["touch", *files]))
    return "; ".join(commands)
