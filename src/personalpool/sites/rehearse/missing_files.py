"""The files that a job looked for and did not get. Nothing here does I/O."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from pathlib import PurePath

from personalpool.seal import record
from personalpool.seal.plan import is_the_systems
from personalpool.sites.check.paths import stand_in_advice
from personalpool.sites.rehearse import programs
from personalpool.sites.rehearse.evidence import AtHome, Cause, Evidence, Weight, is_a_dotfile
from personalpool.sites.rehearse.programs import Program, Software
from personalpool.slot.setup import is_within
from personalpool.spec.names import did_you_mean

_SEND = "Add it to transfer_input_files, and use it by its bare name."
_CLUE = "transfer_input_files"
_ALIKE = 0.85  # as difflib measures it


def behind_a_mishap(evidence: Evidence, program: Program) -> Iterator[Cause]:
    """Among what a program missed just before it failed or complained."""
    paths = [
        path
        for path in dict.fromkeys(program.missed_last)
        if _is_wanted(evidence, program, path)
        and (not is_a_dotfile(path) or _is_a_last_wish(evidence, program, path))
    ]
    unwritable = set(_unwritable(evidence, program))
    if unwritten := [path for path in paths if path in unwritable]:
        yield _without_a_directory(unwritten[0])._replace(program=program)
        return
    if at_home := [path for path in paths if path in evidence.at_home]:
        files = [each for each in at_home if evidence.at_home[each] is AtHome.FILE]
        for path in files or [each for each in at_home if _is_in_the_way(evidence, program, each)]:
            yield _not_sent(evidence, path)._replace(program=program)
        if files:
            return
    last = paths[-1] if paths and paths[-1] == program.missed_last[-1] else ""
    if at_the_site := list(on_the_sites_file_systems(evidence, program, paths)):
        yield at_the_site[-1]._replace(program=program)
    elif last and (last in evidence.unserved or _may_be_the_systems(evidence, program, last)):
        yield _of_the_site(last)._replace(program=program)
    elif (
        last
        and last not in at_home
        and not programs.is_a_search(last)
        and (cause := _under_another_name(evidence, last))
    ):
        yield cause._replace(program=program)


def done_without(evidence: Evidence) -> Iterator[Cause]:
    """The user's files that it looked for, whatever came of that."""
    files = (path for path, what in evidence.at_home.items() if what is AtHome.FILE)
    above_a_file = {str(folder) for path in files for folder in PurePath(path).parents}
    for program in evidence.programs:
        for path in program.missed:
            at_home = evidence.at_home.get(path)
            if at_home is None or os.path.basename(path) in program.searched_names:
                continue
            is_a_file = at_home is AtHome.FILE
            if os.path.isabs(path):
                is_the_jobs_wish = program.is_own or program.is_an_interpreter
                is_a_cache = "/.cache/" in path
                counts = (
                    is_a_file and (is_the_jobs_wish or not is_a_dotfile(path)) and not is_a_cache
                )
            else:
                counts = is_a_file or (at_home is AtHome.DIRECTORY and not is_a_dotfile(path))
                counts = counts and path not in above_a_file
            got_an_empty_one = program.has_failed and path in program.could_not_open
            if counts and (got_an_empty_one or _is_wanted(evidence, program, path)):
                yield _not_sent(evidence, path)._replace(weight=Weight.WARNING)


def gone_on_without(evidence: Evidence, known: list[Cause]) -> Iterator[Cause]:
    """Paths that nobody has, and that it tried to use. `known` causes are not repeated."""
    explained = {cause.program for cause in known}
    for program in evidence.programs:
        for path in itertools.islice(_unwritable(evidence, program), 1):
            yield _without_a_directory(path)._replace(weight=Weight.WARNING)
        has_gone_on = evidence.succeeded and program.is_a_shell and evidence.is_telling(program)
        for path in program.missed_last if has_gone_on and program not in explained else ():
            is_its_own = not (os.path.isabs(path) or is_a_dotfile(path) or path in evidence.at_home)
            if (
                is_its_own
                and path in program.could_not_open
                and _is_wanted(evidence, program, path)
            ):
                text = f"The job wanted {path}, which does not exist, and went on."
                remedy = "Correct that path, or have the job make it."
                yield Cause(Weight.WARNING, "input", text, remedy, (path, "executable"), program)
                break


def _unwritable(evidence: Evidence, program: Program) -> Iterator[str]:
    """Many programs make a directory only once they have missed it."""
    for path in program.could_not_write:
        is_its_own = not (os.path.isabs(path) or path.startswith("../") or is_a_dotfile(path))
        if (
            is_its_own
            and os.path.dirname(path) not in evidence.present
            and "__pycache__" not in path
        ):
            yield path


def _without_a_directory(path: str) -> Cause:
    folder = os.path.dirname(path)
    text = f"The job wanted {path}, and has no directory {folder}."
    return Cause(Weight.FAILURE, "input", text, f"Begin its script with: mkdir -p {folder}")


def used_though_unhidden(evidence: Evidence) -> Iterator[Cause]:
    """Where this machine cannot hide the user's files, a job gets those that it asks for."""
    made = set(evidence.targets(record.WROTE))
    for path in evidence.targets(record.READ, record.RAN):
        is_the_users = os.path.isabs(path) and evidence.at_home.get(path) is AtHome.FILE
        if is_the_users and path not in made and not is_a_dotfile(path):
            yield _not_sent(evidence, path)


def on_the_sites_file_systems(
    evidence: Evidence, program: Program, paths: list[str]
) -> Iterator[Cause]:
    """A binary also tries paths of the machine on which it was built, which no site has."""
    for path in paths:
        if path in evidence.unserved and path not in evidence.present and not is_a_dotfile(path):
            is_known = any(is_within(path, folder) for folder in evidence.served)
            if is_known or program.is_a_shell or program.is_basic:
                yield _of_the_site(path)


def _of_the_site(path: str) -> Cause:
    text = f"The job uses {path}, which is not on this machine."
    return Cause(Weight.LACK, "site-file", text, stand_in_advice(path), (path, "executable"))


def last_missed(evidence: Evidence) -> str:
    """A path that nobody has, which the last program to fail looked for just before."""
    for program in evidence.programs[::-1]:
        if program.has_failed and program.missed_last:
            path = program.missed_last[-1]
            is_a_journal = path.rpartition("-")[0] in evidence.present  # as of a database
            is_routine = is_a_journal or is_a_dotfile(path) or is_where_software_goes(path)
            return "" if is_routine or not _is_wanted(evidence, program, path) else path
    return ""


def _is_wanted(evidence: Evidence, program: Program, path: str) -> bool:
    """Not if it was about to make the file, or found what it searched for elsewhere."""
    name = os.path.basename(path)
    is_a_step_of_a_search = name in program.searched_names and (
        (programs.software_at(path) or Software("program", name)) in evidence.found_software
    )
    return not (
        path in evidence.present
        or path in evidence.not_inputs
        or "__pycache__" in path
        or name.startswith("<")  # Python's name for code that has no file
        or (program.only_tidies)
        or is_a_step_of_a_search
    )


def _is_a_last_wish(evidence: Evidence, program: Program, path: str) -> bool:
    return path == program.missed_last[-1] and evidence.at_home.get(path) is AtHome.FILE


def _is_in_the_way(evidence: Evidence, program: Program, path: str) -> bool:
    """For a directory, or a new file in one. Many programs look at such paths as they start."""
    is_its_directory_there = os.path.dirname(path) in evidence.present or any(
        is_within(each, os.path.dirname(path)) for each in evidence.arrived
    )
    is_new = evidence.at_home[path] is AtHome.ONLY_ITS_DIRECTORY
    if is_new and (is_its_directory_there or os.path.basename(path) in program.searched_names):
        return False
    return path == program.missed_last[-1]


def _may_be_the_systems(evidence: Evidence, program: Program, path: str) -> bool:
    """Only a script names such a path itself. A program's own libraries try many."""
    is_named = program.is_a_shell or program.is_basic or is_within(path, "/opt")
    is_this_machines = is_where_software_goes(path) and not evidence.in_a_container
    return is_named and is_this_machines and not programs.software_at(path)


def is_where_software_goes(path: str) -> bool:
    return is_the_systems(path) or is_within(path, "/opt")


def _not_sent(evidence: Evidence, path: str) -> Cause:
    is_new = evidence.at_home[path] is AtHome.ONLY_ITS_DIRECTORY
    if os.path.isabs(path):
        text = f"The job wanted {path}, which is on this machine and not on the site's."
        remedy = "Write it in the job's own directory." if is_new else _SEND
        if evidence.at_home[path] is AtHome.DIRECTORY:
            remedy = f"Work in the job's own directory, and add what it needs to {_CLUE}."
        if is_a_dotfile(path) and not is_new:
            remedy = "The site has none of your settings. Do without it, or send it with the job."
        if os.path.basename(path) in evidence.arrived:
            remedy = f"It arrived in the job's own directory. Use it as {os.path.basename(path)}."
        return Cause(Weight.FAILURE, "host-file", text, remedy, (path, _CLUE))
    if cause := _under_another_name(evidence, path, exactly=True):
        return cause
    if is_new:
        return _without_a_directory(path)
    text, remedy = f"The job wanted {path}, which was not sent with it.", _SEND
    if "/" in path and not path.startswith("../"):
        remedy = f"Add {path.split('/')[0]} to transfer_input_files."
    elif "*" in path:
        remedy = "Add those files to transfer_input_files."
    if evidence.shares_homes and not evidence.sent:
        remedy += " Or, to run among your files in /home, add: should_transfer_files = NO"
    return Cause(Weight.FAILURE, "input", text, remedy, (_CLUE,))


def _under_another_name(evidence: Evidence, path: str, *, exactly: bool = False) -> Cause | None:
    """`exactly` counts only the very file that the user has at this path."""
    name = os.path.basename(path)
    folder = next((each for each in evidence.sent if is_within(path, os.path.normpath(each))), "")
    is_sent = bool(folder) or name in map(os.path.basename, evidence.sent)
    namesake = evidence.arrived_by_name.get(name)
    if namesake and (is_sent or not exactly):
        remedy = f"Use it as {namesake}."
        if folder.endswith("/"):
            remedy = f"{folder} sends what is in the directory. Drop the slash to send it whole."
        elif folder and not folder.startswith("../") and not os.path.isabs(folder):
            remedy = f"Use it as {namesake}, or add: preserve_relative_paths = true"
        text = f"The job wanted {path}, which arrived as {namesake}."
        return Cause(Weight.FAILURE, "input", text, remedy, (_CLUE,))
    if not exactly and (near := did_you_mean(path, evidence.arrived, _ALIKE)):
        text = f"The job wanted {path}, which does not exist."
        return Cause(Weight.FAILURE, "input", text, f"Did you mean {near}?", (path, "executable"))
    return None
