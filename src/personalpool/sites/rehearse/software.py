"""The software that a job lacked, brought, and took from this machine. Nothing here does I/O."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator

from personalpool.seal import record
from personalpool.seal.elf import as_numbers
from personalpool.sites.findings import in_words
from personalpool.sites.rehearse import programs
from personalpool.sites.rehearse.evidence import Cause, Evidence, Weight
from personalpool.sites.rehearse.programs import Program, Software
from personalpool.slot.setup import is_within

_USE_AN_IMAGE = "name an image that has it in container_image."
_SET_A_PATH = 'Set one: environment = "PATH=/usr/local/bin:/usr/bin:/bin"'
_LINKER = re.compile(r"(.+-)?(ld(\.\w+)?|mold)")
_OF_ANY_SYSTEM = re.compile(
    r"(ld-linux.*|lib(c|m|dl|rt|pthread|util|resolv|gcc_s|stdc\+\+|z))\.so[.\d]*"
)
_PYTHON_PACKAGE = re.compile(r"/.*/(?:site|dist)-packages/(\w+).*")
_ADDED_PACKAGE = re.compile(
    r"/.*/site-library/([^/]+)/R/.*|/usr/.*/(?:perl5|vendor_perl|site_perl)/(?:[\d.]+/)?(.+)\.pm"
)
_PARTS_OF_A_COMPILER = ("cc1", "cc1plus", "f951")
_SEARCH_PATHS = {
    "module": "PYTHONPATH",
    "program": "PATH",
    "library": "LD_LIBRARY_PATH",
    "R package": "R_LIBS",
}
_ONLY_IN_BASH = ("source", "declare", "function", "let", "mapfile", "popd", "pushd", "shopt", "[[")
_MOST_NAMED = 8


def behind_a_mishap(evidence: Evidence, program: Program) -> Iterator[Cause]:
    """A search that found nothing, just before the program failed or complained."""
    if program.lacked_modules:
        # It stopped at the first. The user's own are certain to be wanted next.
        first, *others = program.lacked_modules
        for name in (first, *(each for each in others if each in evidence.modules_at_home)):
            yield _missing(evidence, Software("module", name))._replace(program=program)
        return
    looks = Counter(filter(None, map(programs.software_at, program.missed_last)))
    last = programs.software_at(program.missed_last[-1]) if program.missed_last else None
    for software, count in looks.items():
        is_by_its_path = software == last and any(map(os.path.isabs, program.missed_last[-1:]))
        is_the_last_wish = software == last or program.is_a_shell or software.kind != "program"
        is_wanted = is_by_its_path or (count > 1 and is_the_last_wish)
        if is_wanted and software not in evidence.found_software:
            yield _missing(evidence, software)._replace(program=program)


def _missing(evidence: Evidence, software: Software) -> Cause:
    """It is a lack of this machine's, unless the site is sure to lack it too."""
    kind, name = software
    finding_kind, clue = ("input", "transfer_input_files")
    if kind == "program":
        finding_kind, clue = ("path", "environment")
    text, remedy = f"The job wanted the {kind} {name}, which was not sent with it.", ""
    if kind == "program" and name in _PARTS_OF_A_COMPILER and not evidence.has_a_path:
        return without_a_path("the compiler cannot find its parts")
    if kind == "program" and name in _ONLY_IN_BASH:  # on some systems, sh is bash
        text = f"The job uses {name}, which bash has and this machine's sh has not."
        return Cause(Weight.LACK, "executable", text, "Begin its script with: #!/bin/bash")
    if kind == "module" and name in evidence.modules_at_home:
        remedy = f"Add {evidence.modules_at_home[name]} to transfer_input_files."
    elif name in evidence.arrived and kind == "program":
        text, remedy = f"The program {name} is not on the job's PATH.", f"Run it as ./{name}."
    elif name in evidence.arrived and kind == "library":
        text = f"The library {name} arrived, but the loader does not look in the job's directory."
        remedy = 'Add: environment = "LD_LIBRARY_PATH=."'
    elif kind in _SEARCH_PATHS and (folder := _folder_with(evidence, software)):
        text = f"The job has the {kind} {name} in {folder}, and does not look there."
        remedy = f"Put that directory on {_SEARCH_PATHS[kind]} in its script, with $PWD in front."
    elif evidence.has_a_stand_in:
        text = f"The job wanted the {kind} {name}, which the stand-in for its image lacks."
        remedy = "Serve an image that has it, or the real one."
        return Cause(Weight.LACK, finding_kind, text, remedy, (clue,))
    elif evidence.in_a_container:
        text, remedy = f"The job wanted the {kind} {name}.", "Add it to the image."
    elif software in evidence.users_software:
        if kind == "program":
            text = f"The job wanted the program {name}. It gets no PATH of yours."
        remedy = f"Send it with the job, or {_USE_AN_IMAGE}"
    else:
        text = f"The job wanted the {kind} {name}, which this machine lacks. The site may have it."
        if not evidence.in_a_slot:
            return Cause(Weight.LACK, finding_kind, text, "Install it here.", (clue,))
        return Cause(
            Weight.LACK, finding_kind, text, f"Install it here, or {_USE_AN_IMAGE}", (clue,)
        )
    return Cause(Weight.FAILURE, finding_kind, text, remedy, (clue,))


def _folder_with(evidence: Evidence, software: Software) -> str:
    """The directory of the job's own in which it has brought or unpacked that."""
    own = evidence.own_paths
    for path in own:
        folder, name = os.path.split(path.removesuffix("/__init__.py"))
        if software.kind == "module":
            is_it = name == f"{software.name}.py" or (
                name == software.name and path.endswith(".py")
            )
            is_it = is_it and f"{folder}/__init__.py" not in own  # or else it is part of a package
        else:
            is_it = programs.software_at(path) == software
        if is_it and software.kind == "R package":
            return f"/{path}".rpartition(f"/{software.name}/")[0].removeprefix("/") or "."
        if is_it and folder:
            return folder
    return ""


def without_a_path(consequence: str) -> Cause:
    text = f"The job gets no PATH at the site, so {consequence}."
    return Cause(Weight.FAILURE, "path", text, _SET_A_PATH, ("environment",))


def sent_without_its_environment(evidence: Evidence) -> Iterator[Cause]:
    main = evidence.programs[0] if evidence.programs else None
    if evidence.environment and main and main.is_own and main.is_an_interpreter:
        text = (
            f"The interpreter {main.name} was sent without its environment, {evidence.environment},"
            " so the job has none of its packages."
        )
        remedy = (
            "Send the environment as an archive, as conda-pack makes, with a script that unpacks"
            f" it. Or {_USE_AN_IMAGE}"
        )
        weight = Weight.WARNING if evidence.succeeded else Weight.FAILURE
        yield Cause(weight, "executable", text, remedy)


def newest_glibc(evidence: Evidence) -> tuple[str, str] | None:
    """The newest version that a binary which the job brought needs, and that binary."""
    if evidence.in_a_container or "libc.so.6" in _own_libraries(evidence):
        return None
    # What it builds, it builds for the machine that it is on.
    has_built = any(_LINKER.fullmatch(program.name) for program in evidence.programs)
    needs = [each.partition(" ")[::2] for each in evidence.targets(record.NEEDS_GLIBC)]
    if has_built or evidence.stood_in:  # and the site's own files may differ from their stand-ins
        own = {name for name in evidence.arrived if name.split("/")[0] not in evidence.stood_in}
        needs = [each for each in needs if each[1] in own]
    return max(needs, key=lambda each: as_numbers(each[0]), default=None)


def _own_libraries(evidence: Evidence) -> set[str]:
    read = evidence.targets(record.READ)
    return {os.path.basename(path) for path in read if not os.path.isabs(path)}


def too_old_systems(evidence: Evidence) -> dict[str, str]:
    """Those of the job's on which one of its binaries cannot start, each with its glibc."""
    needed = as_numbers(newest[0]) if (newest := newest_glibc(evidence)) else ()
    systems = evidence.systems.items()
    return {name: glibc for name, glibc in systems if glibc and as_numbers(glibc) < needed}


def too_new_for_the_site(evidence: Evidence) -> Iterator[Cause]:
    too_old = too_old_systems(evidence)
    if too_old and too_old == evidence.systems and (newest := newest_glibc(evidence)):
        has = " and ".join(f"{name} has {glibc}" for name, glibc in too_old.items())
        text = f"{newest[1]} needs glibc {newest[0]}, and {has}. It would not start."
        remedy = f"Build it on {next(iter(too_old))} or with -static, or use container_image."
        yield Cause(Weight.FAILURE, "executable", text, remedy, ("requirements", "executable"))


def too_new_for_this_machine(evidence: Evidence) -> Iterator[Cause]:
    newest = newest_glibc(evidence)
    if newest and evidence.own_glibc and as_numbers(newest[0]) > as_numbers(evidence.own_glibc):
        text = f"{newest[1]} needs glibc {newest[0]}, and this machine has {evidence.own_glibc}."
        yield Cause(Weight.LACK, "executable", text, "Name an image in container_image.")


def taken_from_this_machine(evidence: Evidence) -> list[str]:
    """The few names that matter, without what any machine has or another of them brings."""
    if evidence.in_a_container:
        return []

    def is_this_machines(path: str) -> bool:
        return os.path.isabs(path) and not any(is_within(path, each) for each in evidence.served)

    names = []
    for program in filter(_is_called_by_the_job, evidence.programs):
        paths = [program.path, program.interpreter if program.is_own else ""]
        names += [os.path.basename(path) for path in paths if is_this_machines(path)]
    touched = list(filter(is_this_machines, evidence.targets(record.READ, record.FOUND)))
    packages = {found[1] for found in map(_PYTHON_PACKAGE.fullmatch, touched) if found}
    names += [name for name in evidence.targets(record.IMPORTED) if name in packages]
    for found in filter(None, map(_ADDED_PACKAGE.fullmatch, touched)):
        names.append(found[1] or found[2].replace("/", "::"))
    loaded = set(map(os.path.basename, touched))
    linked = evidence.targets(record.LINKS)
    names += [name for name in linked if name in loaded and not _OF_ANY_SYSTEM.fullmatch(name)]
    return [name for name in dict.fromkeys(names) if name not in programs.BASIC_TOOLS]


def _is_called_by_the_job(program: Program) -> bool:
    parent = program.parent
    if "/lib/" in program.path or "/libexec/" in program.path:  # a part of another program
        return False
    if not parent or parent.name == "make":
        return True
    return parent.is_own or parent.is_basic or parent.is_an_interpreter


def must_be_at_the_site(names: list[str]) -> str:
    return (
        f"{in_words(names, _MOST_NAMED)} must be at the site. The jobs took that from this machine."
    )
