"""Asking condor_submit about one submission.

It gets the file as it is saved, under its own name. It stops at its first error, so after one it
gets copies without the statements at fault, and a check can name every problem at once.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from personalpool.sites.check import adapting
from personalpool.sites.check.condor_submit import (
    MOST_JOBS,
    SPIN_SECONDS,
    Answer,
    CondorSubmit,
    Ending,
)
from personalpool.sites.check.dry_jobs import UNKNOWN_ITEM, Batch, DryJob, Refusal, Why, by_job
from personalpool.sites.check.work import Submission
from personalpool.spec.language import NOTHING
from personalpool.spec.pool_spec import PoolSpec
from personalpool.system.waiting import Deadline
from personalpool.workfiles import macros
from personalpool.workfiles.submit import QUEUE, Statement, canonical
from personalpool.workfiles.text import save

_MOST_ERRORS, _SEARCH_SECONDS = 10, 5
_SUSPECTED_SPIN_SECONDS = 0.3
_JOBS_IN_A_SEARCH = 1000
_LONGEST_ARGUMENT = 30_000  # characters. Linux takes 128 KB, so longer variables go into a copy.
_OF_DAGMAN = {"RETRY": "0", "DAG_STATUS": "0", "FAILED_COUNT": "0", "DAGManJobId": "1"}

# Lines that are appended as by `condor_submit -append`.
_NO_FACTORY = ("max_idle =", "max_materialize =", "materialize_max_idle =")  # it would show no ads
_NO_EXECUTABLE = ("transfer_executable = false",)
_NO_CREDENTIALS = (
    *("use_oauth_services =", "use_oauth_service =", "x509userproxy =", "scitokens_file ="),
    *("use_x509userproxy = false", "use_scitokens = false", "use_scitoken = false"),
)

_OF_A_LINE_BREAK = "A schedd takes no string that has a line break. Write the value on one line."

# condor_submit's words.
_ABOUT_CREDENTIALS = re.compile(r"credential|proxy|scitoken|bearer_token", re.IGNORECASE)
_ABOUT_THE_EXECUTABLE = re.compile(
    r"access executable file|Executable file .*(does not exist|with CRLF)"
)
_COMMAND_NOT_STARTED = "not a valid command"
_MISSING_DIRECTORY = re.compile(r"No such directory: (.+)")
_MISSING_FILE = re.compile(r"[Cc]an't open (?:file )?['\"]?(.+?)['\"]?: No such file")


def variables_of_dagman(node_name: str) -> dict[str, str]:
    return {"JOB": node_name, "DAG_NODE_NAME": node_name, **_OF_DAGMAN}


class DryRun:
    def __init__(
        self,
        submission: Submission,
        condor_submit: CondorSubmit,
        spec: PoolSpec,
        scratch: Path,
        appended: Sequence[str] = (),
    ) -> None:
        self._submission, self._source = submission, submission.source
        self._condor_submit, self._spec, self._scratch = condor_submit, spec, scratch
        self._batch = Batch([submission])
        self._changes: dict[Statement, str] = {}
        self.uses_stand_ins = False
        self.appended = [*_NO_FACTORY, *appended]
        values = {name: variable.value for name, variable in submission.variables.items()}
        self._loop = macros.loop_in(self._source, values)

    @property
    def has_run_as_saved(self) -> bool:
        return self._is_saved and not (self._changes or self.uses_stand_ins)

    @property
    def _is_saved(self) -> bool:
        """If not, it is within a DAG, was changed by an option, or has a wrong encoding."""
        return self._source.is_readable_as_saved

    def run(self) -> Batch:
        batch = self._batch
        if not self._submission.folder.is_dir():
            self._refuse(Why.MISSING_DIRECTORY, None, str(self._submission.folder))
            return batch
        while len(batch.refusals) < _MOST_ERRORS:
            answer = self._ask(self._changes)
            batch.warnings = answer.warnings
            if answer.is_accepted and (culprit := self._breaks_a_string(answer)):
                self._refuse(Why.INVALID, culprit, _OF_A_LINE_BREAK)
                self._leave_out(culprit)
                continue
            if answer.is_accepted and self._has_jobs(answer):
                batch.is_cut_short = answer.ending is Ending.CUT_SHORT
                batch.jobs = list(self._jobs(answer))
                break
            if not (self._does_without(answer.error) or self._leaves_out_the_fault(answer)):
                break
        return batch

    def _has_jobs(self, answer: Answer) -> bool:
        queues = [each for each in self._source.queues if each not in self._changes]
        asks_for_none = queues and all(queue.value == "0" for queue in queues)
        return bool(answer.ads) and not asks_for_none  # a dry run makes one all the same

    def _jobs(self, answer: Answer) -> Iterator[DryJob]:
        for process, (shared, own) in enumerate(by_job(answer.ads)):
            yield DryJob(self._submission, shared, own, process)

    def _ask(self, changes: Mapping[Statement, str], most_jobs: int = MOST_JOBS) -> Answer:
        submission, file = self._submission, self._source.path
        values = variables_of_dagman(submission.node.name) if submission.node else {}
        before = [f"{name}={value}" for name, value in values.items()]
        after: list[str] = []
        for name, variable in submission.variables.items():
            value = variable.value
            if submission.node and value != value.strip():  # DAGMan keeps those blanks
                value = f"{NOTHING}{value}{NOTHING}"
            (after if variable.is_appended else before).append(f"{name}={value}")
        fits = all(len(line) < _LONGEST_ARGUMENT and line[0] != "-" for line in before + after)
        is_whole = self._is_saved and self._source.queues and fits
        if changes or self.uses_stand_ins or not is_whole:
            text = self._text(changes, *(([], []) if fits else (before, after)))
            text = adapting.with_stand_ins(text, self._spec) if self.uses_stand_ins else text
            file = save(self._scratch / "copy" / file.name, text)
        elif file.is_relative_to(submission.folder):
            file = file.relative_to(submission.folder)
        arguments, appended = (before, after + self.appended) if fits else ([], self.appended)
        arguments += (word for line in appended for word in ("-append", line))
        is_suspected = self._loop and not any(statement in changes for statement in self._loop)
        return self._condor_submit.run(
            file,
            arguments,
            cwd=submission.folder,
            ads_file=self._scratch / "ads",
            cluster=submission.number,
            may_run_commands=self._source.may_run_commands,
            most_jobs=most_jobs,
            spin_seconds=_SUSPECTED_SPIN_SECONDS if is_suspected else SPIN_SECONDS,
        )

    def _text(self, changes: Mapping[Statement, str], before: list[str], after: list[str]) -> str:
        """Of a copy that has a queue statement, with more lines at its top and above that one."""
        source = self._source
        if not source.queues:
            return "\n".join([*before, source.replaced(changes), *after, "queue\n"])
        queue = source.queues[0]
        if after:
            text = changes.get(queue, "\n".join(source.lines_of(queue)))
            changes = {**changes, queue: "\n".join([*after, text])}
        return "\n".join([*before, source.replaced(changes)])

    def _does_without(self, error: str) -> bool:
        """Whether the next try will, for something that is no fault in the description."""
        batch, text = self._batch, self._source.text
        if _ABOUT_CREDENTIALS.search(error) and not batch.asks_for_credentials:
            batch.asks_for_credentials = True
            self.appended += _NO_CREDENTIALS
        elif not self.uses_stand_ins and adapting.with_stand_ins(text, self._spec) != text:
            self.uses_stand_ins = True
        elif _ABOUT_THE_EXECUTABLE.search(error) and not batch.lacks_its_executable:
            batch.lacks_its_executable = True  # the rules for files say more
            self.appended += _NO_EXECUTABLE
        else:
            return False
        return True

    def _leaves_out_the_fault(self, answer: Answer) -> bool:
        """Note the refusal. Returns whether another try can show more."""
        if re.search("no 'executable'", answer.error, re.IGNORECASE):
            self._refuse(Why.NO_EXECUTABLE, None, answer.error)
            is_new = "executable" not in self._batch.left_out
            self._batch.left_out.add("executable")
            self.appended.append("executable = /bin/true")
            return is_new
        why, culprit, detail = self._diagnose(answer)
        self._refuse(why, culprit, detail)
        # Without an include, or a branch of an `if`, nothing more is known.
        if not culprit or culprit in self._changes or self._source.is_directive(culprit):
            return False
        self._leave_out(culprit)
        return True

    def _leave_out(self, statement: Statement) -> None:
        self._changes[statement] = _instead_of(statement)
        self._batch.left_out.add(statement.key)

    def _breaks_a_string(self, answer: Answer) -> Statement | None:
        """The `@=` statement whose line break is in a string of an ad. Only a schedd minds."""
        statements = (each for each in self._source.statements if each not in self._changes)
        if not (suspects := [each for each in statements if "\n" in each.value]):
            return None
        for value in (value for ad in answer.ads for value in ad.values()):
            if value.replace('\\"', "").count('"') % 2 and not value.endswith('"'):
                return max(suspects, key=lambda each: value.endswith(each.value.split("\n")[0]))
        return None

    def _diagnose(self, answer: Answer) -> tuple[Why, Statement | None, str]:
        error, folder = answer.error, self._submission.folder
        if answer.is_accepted:
            return Why.NO_JOBS, self._source.queues[-1] if self._source.queues else None, ""
        if answer.ending is Ending.SPUN:
            return Why.MACRO_LOOP, self._loop[-1] if self._loop else None, ""
        if answer.ending is Ending.STALLED:
            return Why.STALLED, None, ""
        culprit = self._culprit(error)
        if _COMMAND_NOT_STARTED in error and not self._condor_submit.runs_commands:
            return Why.COMMAND_NOT_RUN, culprit, error
        if _COMMAND_NOT_STARTED in error or (culprit and culprit.value.endswith("|")):
            return Why.COMMAND_FAILED, culprit, error
        for why, words in (
            (Why.MISSING_DIRECTORY, _MISSING_DIRECTORY),
            (Why.MISSING_FILE, _MISSING_FILE),
        ):
            if found := words.search(error):
                return why, culprit, os.path.normpath(folder / found[1])
        copy = str(self._scratch / "copy" / self._source.path.name)
        return Why.INVALID, culprit, error.replace(copy, self._source.name)

    def _refuse(self, why: Why, statement: Statement | None, detail: str) -> None:
        """Unless it follows from a statement that was left out."""
        used = macros.references(statement.value) - {statement.key} if statement else set()
        if UNKNOWN_ITEM not in detail and not used & self._batch.left_out:
            self._batch.refusals.append(Refusal(why, self._submission, statement, detail))

    def _culprit(self, error: str) -> Statement | None:
        """The statement without which the error is another, or none."""
        words, time_left = canonical(error), Deadline(_SEARCH_SECONDS)

        def is_unlikely(statement: Statement) -> tuple[bool, bool]:
            is_named = statement.key and statement.key.lstrip("+") in words
            return not is_named, statement.value[:20] not in error

        def gist(text: str) -> str:
            return re.sub(r"\d+|\"[^\"]*\"", "", text)

        suspects = [each for each in self._source.statements[::-1] if each not in self._changes]
        for statement in sorted(suspects, key=is_unlikely):
            if time_left.passed:
                break
            changes = self._changes | {statement: _instead_of(statement)}
            if gist(self._ask(changes, _JOBS_IN_A_SEARCH).error) != gist(error):
                return statement
        return None


def _instead_of(statement: Statement) -> str:
    if statement.name == QUEUE:
        return "".join(f"{name} = {UNKNOWN_ITEM}\n" for name in statement.variables) + "queue"
    return "executable = /bin/true" if statement.key == "executable" else ""
