"""Why a job failed, or did less than it seems, by its evidence alone. Nothing here does I/O.

What a job printed is shown to the user, and never read for a cause.
"""

from __future__ import annotations

import os
import re
import shlex
import signal
from collections.abc import Iterable, Iterator

from personalpool.seal import record
from personalpool.sites.rehearse import missing_files, software
from personalpool.sites.rehearse.evidence import Cause, Evidence, Weight
from personalpool.sites.rehearse.programs import Program
from personalpool.slot.setup import is_within

THOUGH_IT_SUCCEEDED = ", though the job exited with success"
_OF_A_GPU = re.compile(r"/dev/nvidia.*|(.*/)?(lib(cuda|cudart|nvidia-ml)\.so[.\d]*|nvidia-smi)")
_ANSWER_BY_STATUS = ("grep", "egrep", "fgrep", "diff", "cmp", "test", "[", "expr", "false", "which")
_ONLY_PASS_IT_ON = ("timeout", "time", "xargs", "env")
_SET_E = "Put `set -e` into its script, so that the job fails when a step does."
_PIPEFAIL = "Put `set -eo pipefail` into a bash script, so that the job fails when a step does."
_CHECK_IT = "Check its exit status, so that the job fails when a step does."
_OF_A_CRASH = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGABRT)
_SHELLS_OFFSET = 128
_MOST_CAUSES = 5  # of a job's own, beside its warnings


def find(evidence: Evidence) -> list[Cause]:
    """A job that failed has no cause but warnings here if its evidence shows none."""
    alone = list(software.sent_without_its_environment(evidence))
    if alone and not evidence.succeeded:
        return alone
    causes = _mishaps(evidence)
    if evidence.succeeded:
        causes = [_in_a_job_that_went_on(evidence, each) for each in causes]
        causes += [*alone, *_failed_steps(evidence, causes), *_left_running(evidence)]
    elif not causes:
        causes = [*_lacks(evidence), *_left_running(evidence)][:1]
    causes += software.too_new_for_the_site(evidence)
    causes += missing_files.used_though_unhidden(evidence)
    causes += missing_files.done_without(evidence)
    return _each_once([*causes, *missing_files.gone_on_without(evidence, causes)])


def _each_once(causes: Iterable[Cause]) -> list[Cause]:
    first: dict[str, Cause] = {}
    for cause in causes:
        first.setdefault(cause.text, cause)
    return list(first.values())


def _mishaps(evidence: Evidence) -> list[Cause]:
    """After something that this machine lacks, all else may be only its consequence."""
    causes: list[Cause] = []
    for program in evidence.programs:
        # A shell may go on to run it as a script of its own.
        if program.status != 0 and (found := list(_could_not_begin(evidence, program))):
            causes += found
            continue
        if not evidence.is_telling(program):
            continue
        files = list(missing_files.behind_a_mishap(evidence, program))
        certain = [each for each in files if each.weight is Weight.FAILURE]
        searched = list(software.behind_a_mishap(evidence, program))
        if program.lacked_modules:
            causes += searched
        elif _wanted_a_gpu(evidence, program.missed_last) and not certain:
            causes.append(_GPU._replace(program=program))
        else:
            causes += certain or files or searched
    lacks = [number for number, each in enumerate(causes) if each.weight is Weight.LACK]
    return _each_once(causes[: max(1, lacks[0])] if lacks else causes)[:_MOST_CAUSES]


def so_far(evidence: Evidence) -> list[Cause]:
    """For a job that is still running."""
    return _each_once([*_mishaps(evidence), *missing_files.done_without(evidence)])


def _in_a_job_that_went_on(evidence: Evidence, cause: Cause) -> Cause:
    """It may have been able to do without, since it made its output."""
    if evidence.brings_back_a_file and cause.kind != "host-file":
        return cause._replace(weight=Weight.WARNING)
    return cause


def _could_not_begin(evidence: Evidence, program: Program) -> Iterator[Cause]:
    """For a helper of the job's. HTCondor's starter looks after the executable itself."""
    if not (program.is_own and program.parent):
        return
    if record.FOR_ANOTHER_CPU in program.marks:
        text = f"{program.path} is built for another CPU than this machine's."
        remedy = "Build it for the site's CPUs, and rehearse it on a machine like those."
        yield Cause(Weight.LACK, "executable", text, remedy, ("transfer_input_files",), program)
        return
    if record.NOT_EXECUTABLE in program.marks:
        text = f"{program.path} may not be executed."
        remedy = f"Run: chmod +x {shlex.quote(program.path)}"
    elif program.interpreter.endswith("\r"):
        text = f"{program.path} has the line ends of Windows (CRLF), so it cannot be run."
        remedy = f"Run: sed -i 's/\\r$//' {shlex.quote(program.path)}"
    elif program.interpreter in program.missed and not _may_be_at_the_site(
        evidence, program.interpreter
    ):
        text = (
            f"The first line of {program.path} names {program.interpreter}, which the site has not."
        )
        remedy = "Run it as an argument of an interpreter that the job has."
    else:
        return
    yield Cause(Weight.FAILURE, "executable", text, remedy, ("transfer_input_files",), program)


def _may_be_at_the_site(evidence: Evidence, path: str) -> bool:
    return path in evidence.unserved or missing_files.is_where_software_goes(path)


def fatal_signal(evidence: Evidence) -> int | None:
    """That of a crash which ended the job. A shell exits with 128 more than its last step's."""
    number = evidence.signal
    status = evidence.last_status
    if status and any(program.was_killed for program in evidence.programs):
        number = status - _SHELLS_OFFSET
    return number if number in _OF_A_CRASH else None


def was_cut_off_in_a_pipeline(evidence: Evidence) -> bool:
    """With `set -o pipefail`, a shell passes on the SIGPIPE of a writer."""
    status = evidence.last_status
    writers = (each for each in evidence.programs if record.PIPED_OUT in each.pipes)
    return status == _SHELLS_OFFSET + signal.SIGPIPE and any(each.was_killed for each in writers)


def _lack(what: str, remedy: str) -> Cause:
    text = f"The job failed, and may need {what}. A rehearsal cannot give it that."
    return Cause(Weight.LACK, "failed", text, remedy)


_GPU = _lack("a real GPU", "Give it a way to run without one.")


def _wanted_a_gpu(evidence: Evidence, missed: list[str]) -> bool:
    return evidence.wants_a_gpu and any(map(_OF_A_GPU.fullmatch, missed))


def _lacks(evidence: Evidence) -> Iterator[Cause]:
    """What the job reached for at any time before it failed."""
    if evidence.in_a_container and evidence.records and not evidence.programs:
        if evidence.executable not in map(os.path.basename, evidence.targets(record.MISSED)):
            text = f"Apptainer could not fetch or start {evidence.image} here."
            remedy = f"Serve a local image. Give: --stand-in {evidence.image}=PATH"
            clues = ("container_image", "SingularityImage", "docker_image")
            yield Cause(Weight.LACK, "container", text, remedy, clues)
        return
    yield from software.too_new_for_this_machine(evidence)
    if evidence.signal == signal.SIGILL:
        yield _lack("the CPU for which its program was built", "Build it for any CPU.")
    missed = [path for program in evidence.programs for path in program.missed]
    if _wanted_a_gpu(evidence, missed):
        yield _GPU
    read = evidence.targets(record.READ)
    if any(is_within(path, each) for each in evidence.credentials for path in read):
        yield _lack("your credentials", "Rehearse it on data that needs none.")
    failed = [program for program in evidence.programs if program.has_failed]
    if evidence.had_the_network and any(record.CONNECTED in each.marks for each in failed):
        address = evidence.targets(record.CONNECTED)[-1]
        yield _lack(f"a network that reaches {address}", "Rehearse it on a local copy of its data.")
    if not evidence.has_a_path and any(each.name == "collect2" for each in failed):
        linkers = (
            each for each in evidence.programs if each.parent in failed and "ld" in each.name
        )
        if not any(linkers):
            yield software.without_a_path("the compiler cannot find its parts")
    if not evidence.has_a_path and evidence.targets(record.RAN_NOTHING):
        yield software.without_a_path("Python cannot find its own program to start it again")
    for program in evidence.programs:
        yield from missing_files.on_the_sites_file_systems(evidence, program, program.missed)


def failed_steps(evidence: Evidence) -> Iterator[Program]:
    """The programs whose failure was a fault, and not the job's own end."""
    for start in filter(None, evidence.starts):
        main = start[0].last
        readers: dict[str, list[Program]] = {}  # by pipe
        for program in start:
            if pipe := program.pipes.get(record.PIPED_IN):
                readers.setdefault(pipe, []).append(program)
        for program in start:
            is_passed_on = evidence.succeeded and program.status == main.status
            if program is not main and not is_passed_on and _is_a_fault(evidence, program, readers):
                yield program


def _is_a_fault(evidence: Evidence, program: Program, readers: dict[str, list[Program]]) -> bool:
    if not program.has_failed or record.SIGNALLED in program.marks or program.only_tidies:
        return False
    if program.only_probes or (program.is_own and program.only_said_no):
        return False
    if _lost_its_reader(program, readers.get(program.pipes.get(record.PIPED_OUT, ""), [])):
        return False
    if program.was_killed:
        return program.is_a_step or program.is_own
    if record.SILENCED in program.marks or not (program.is_a_step or evidence.is_a_helper(program)):
        return False
    if not program.is_basic:
        return True
    is_an_answer = program.name in _ANSWER_BY_STATUS and program.status == 1
    if is_an_answer or program.name in _ONLY_PASS_IT_ON or program.is_a_shell:
        return False
    return record.COMPLAINED in program.marks or bool(program.missed_last)


def _lost_its_reader(program: Program, readers: list[Program]) -> bool:
    """A writer is cut off when `head` has had enough, and so is the writer before that one."""
    if record.PIPED_OUT in program.pipes and not readers:  # its reader could not be started
        return program.was_killed and program.is_basic
    for reader in readers:
        if reader is not program:
            stops_early = reader.name == "head" or (program.was_killed and program.is_basic)
            if stops_early or (reader.was_killed and reader.is_basic):
                return True
    return False


def ending(program: Program) -> str:
    """With the name under which the job ran it, since an interpreter may have taken over."""
    first = program
    while first.parent and first.parent.successor is first and not first.parent.is_a_shell:
        first = first.parent
    name = program.name if first.is_basic else first.name
    if program.was_killed:
        return f"{name} was killed by a signal"
    return f"{name} exited with status {program.status}"


def _failed_steps(evidence: Evidence, explained: list[Cause]) -> Iterator[Cause]:
    """Only the first, since the others may follow from it."""
    steps = list(failed_steps(evidence))
    if steps and steps[0] not in (cause.program for cause in explained):
        text = f"{ending(steps[0])}{THOUGH_IT_SUCCEEDED}."
        remedy = _PIPEFAIL if record.PIPED_OUT in steps[0].pipes else _SET_E
        remedy = remedy if steps[0].is_a_step else _CHECK_IT
        yield Cause(Weight.WARNING, "crash", text, remedy, program=steps[0])


def _left_running(evidence: Evidence) -> Iterator[Cause]:
    start = evidence.starts[-1] if evidence.starts else []
    if evidence.targets(record.TRUNCATED) or not (start and start[0].last.status == 0):
        return
    left = [
        program for program in start if not (program.has_ended or record.SIGNALLED in program.marks)
    ]
    if evidence.in_a_container:  # which ends at once, so that a helper like `tee` cannot finish
        left = [
            program
            for program in left
            if (program.is_a_step or program.is_own) and not program.pipes
        ]
    if left:
        names = ", ".join(list(dict.fromkeys(program.name for program in left))[:_MOST_CAUSES])
        text = f"The job ended while {names} still ran in the background. HTCondor kills that."
        weight = Weight.WARNING if evidence.succeeded else Weight.FAILURE
        yield Cause(weight, "background", text, "Wait for it: end the script with `wait`.")
