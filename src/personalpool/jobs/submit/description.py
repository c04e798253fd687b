"""Turning a mapping, an `htcondor2.Submit` or a file into a submit file."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from personalpool.errors import OptionError
from personalpool.jobs.submit import repair
from personalpool.spec import language, textfile, units
from personalpool.spec.language import NOTHING
from personalpool.workfiles.submit import SubmitFile
from personalpool.workfiles.text import FILE_LIMIT_MB, save

Description = Mapping[str, Any] | str | os.PathLike[str] | IO[str] | IO[bytes]
Items = Iterable[Mapping[str, Any] | str]

_MOST_JOBS = 10**7
_SPELLED, _EMPTY = "$(PersonalPool", "PersonalPoolEmpty"
_SEPARATORS = {" ": "PersonalPoolSpace", "\t": "PersonalPoolTab", ",": "PersonalPoolComma"}


class Draft(NamedTuple):
    """A description that has been read. Nothing of the caller's is left to run."""

    file: SubmitFile  # without a queue statement, if `queue` is given
    queue: str = ""
    item_rows: str = ""


def read(
    description: Description, count: int | None, items: Items | None, queue: str | None = None
) -> Draft:
    """An error of the caller's own stream, mapping or iterator comes out as it is."""
    if queue is not None and (count is not None or items is not None):
        what = "queue says which jobs to queue, and so do count and itemdata."
        raise OptionError(what, remedy="Give one or the other.")
    as_it_is = count is None and items is None and queue is None
    if isinstance(description, (str, os.PathLike)):
        if "\n" in os.fspath(description):
            raise OptionError(
                "A string is taken as the path of a submit file, and this one has several lines.",
                remedy="Pass a mapping, or wrap the text in io.StringIO.",
            )
        file = SubmitFile.read(description)
    elif hasattr(description, "read"):
        data = description.read(FILE_LIMIT_MB * 2**20)
        file = _unsaved(textfile.decode(os.fsencode(data), "The description", "surrogateescape"))
    elif hasattr(description, "getQArgs"):  # a Submit, of either bindings
        file = _unsaved(_commands(description) + (_own_queue(description) if as_it_is else ""))
    elif isinstance(description, Mapping):
        file = _unsaved(_commands(description))
    else:
        raise OptionError(
            f"A {type(description).__name__} is not a submit description.",
            remedy="Give a mapping, an htcondor2.Submit, or a submit file or its path.",
        )
    if as_it_is and file.queues:
        return Draft(file)
    if queue is not None:
        return Draft(_unsaved(with_queue(file, queue)))
    queue = f"queue {units.count(1 if count is None else count, 'count', 1, _MOST_JOBS)}"
    if items is None:
        return Draft(_unsaved(_without_queue(file)), queue=queue)
    text = _without_queue(file)
    columns, rows = table(items)
    text += separators(rows)
    return Draft(_unsaved(text), queue=f"{queue} {columns}", item_rows=rows)


def _unsaved(text: str) -> SubmitFile:
    return SubmitFile(Path("job.sub"), text)


def write(draft: Draft, folder: Path, repairs: repair.Repairs) -> Path:
    """The file for condor_submit: the user's own where that will do, or else one in `folder`."""
    if draft.item_rows:
        items = save(folder / "items", draft.item_rows)
        return save(folder / "job.sub", f"{draft.file.text}{draft.queue} from {items}\n")
    if draft.queue:
        return save(folder / "job.sub", f"{draft.file.text}{draft.queue}\n")
    text = repairs.description(draft.file, Path())
    if draft.file.is_readable_as_saved and text == draft.file.text:
        return draft.file.path
    return save(folder / "job.sub", text)


def macro_arguments(macros: Mapping[str, Any]) -> list[str]:
    """As condor_submit takes them on its command line."""
    return [_command(key, value).replace(" = ", "=", 1) for key, value in macros.items()]


def with_queue(file: SubmitFile, queue: str) -> str:
    """Its text, with `queue` in the place of its queue statement."""
    line = f"queue {language.as_text('queue', queue).removeprefix('queue ')}"
    if file.queues[1:] or "\n" in line:
        what = "The queue option takes the place of one queue statement, and is one line."
        raise OptionError(what, remedy="Leave it out, or leave the file only one.")
    return file.replaced({file.queues[0]: line}) if file.queues else f"{file.text}{line}\n"


def _without_queue(file: SubmitFile) -> str:
    if file.queues[1:] or not all(re.fullmatch(r"\d*", queue.value) for queue in file.queues):
        raise OptionError(
            "The description says itself which jobs to queue.",
            remedy="Leave out count and itemdata, or end it with a plain `queue`.",
        )
    return file.replaced(dict.fromkeys(file.queues, "")) + "\n"


def _commands(description: Any) -> str:
    return "".join(_command(key, value) + "\n" for key, value in description.items())


def _command(key: object, value: object) -> str:
    if str(key).lower() == "queue" or not re.fullmatch(r"\+?[A-Za-z_][\w.]*", str(key), re.ASCII):
        raise OptionError(
            f"{key!r} is not a submit command.",
            remedy="Commands have letters, digits, '_' and '.'. For `queue`, use count.",
        )
    key = re.sub(r"^\+", "MY.", str(key))
    if key.lower() == "arguments" and isinstance(value, (list, tuple)):
        words = (
            language.as_text(key, word).replace("'", "''").replace('"', '""') for word in value
        )
        value = '"' + " ".join(f"'{word}'" for word in words) + '"'
    text = language.as_text(key, value).strip()
    if re.search("[\r\n]", text):
        raise OptionError(
            f"The value of {key} has a line break, which a submit description cannot hold.",
            remedy="Remove it, or use run_job, which passes any argument as it is.",
        )
    return language.assignment(key, text)


def _own_queue(submit: Any) -> str:
    """Its queue statement as it was written. Only the object has the items of further lines."""
    arguments = (submit.getQArgs() or "").strip()
    if not arguments.endswith("("):
        return f"queue {arguments}\n"
    rows = (item.values() if isinstance(item, Mapping) else [item] for item in submit.itemdata())
    return "\n".join([f"queue {arguments}", *(_row(list(row)) for row in rows), ")\n"])


def _row(values: list[str]) -> str:
    """Only the last may hold a comma or a space, except with a separator that 23 does not read."""
    return ("\x1f" if re.search(r"[,\s]", "".join(values[:-1])) else ",").join(values)


def table(items: Items) -> tuple[str, str]:
    """The names of the columns, and a row for each item."""
    names: list[str] = []
    rows = io.StringIO()
    for number, item in enumerate([items] if isinstance(items, (str, Mapping)) else items):
        row = item if isinstance(item, Mapping) else {"Item": item}
        names = names or list(row)
        if not row or set(row) != set(names):
            what = f"Item {number} of itemdata has the keys {list(row)}, and the first {names}."
            raise OptionError(what, remedy="Give every item the same keys.")
        cells = [language.as_text(name, row[name]) for name in names]
        if any(re.search("[\r\n\x1f]", cell) for cell in cells):
            what = f"Item {number} of itemdata has a line break, which HTCondor cannot pass on."
            raise OptionError(what, remedy="Remove it.")
        rows.write(",".join(map(_cell, cells)) + "\n")
    if not names:
        raise OptionError(
            "itemdata is empty, so there is no job.", remedy="Give at least one item."
        )
    columns, text = ",".join(map(language.check_key, names)), rows.getvalue()
    if _SPELLED in text:
        return f"{columns},{_EMPTY}", text.replace("\n", f",{NOTHING}\n")
    return columns, text


def separators(rows: str) -> str:
    """The statements that define the macros in the rows of a `table`."""
    # A factory's digest would trim a macro that is only a space, but leaves this one for later.
    lines = (
        f"{name} = $({_EMPTY}){separator}$({_EMPTY})\n" for separator, name in _SEPARATORS.items()
    )
    return "".join(lines) if _SPELLED in rows else ""


def _cell(text: str) -> str:
    """Spell with macros what condor_submit would take for a separator, a comment or a line end."""
    spelled = re.sub("[ \t,]", lambda found: f"$({_SEPARATORS[found[0]]})", text)
    return spelled if re.fullmatch(r"[^#].*(?<!\\)", spelled) else f"{NOTHING}{spelled}{NOTHING}"
