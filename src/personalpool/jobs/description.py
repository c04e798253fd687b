"""Turning a mapping, an `htcondor2.Submit` or a file into a submit file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from personalpool.config import language, textfile, units
from personalpool.config.language import NOTHING
from personalpool.errors import OptionError
from personalpool.jobs import repair

Description = Mapping[str, Any] | str | os.PathLike[str] | IO[str] | IO[bytes]
Items = Iterable[Mapping[str, Any] | str]

_QUEUE = re.compile(r"^[ \t]*queue\b(?![ \t]*=)(.*)$", re.IGNORECASE | re.MULTILINE)
_MOST_JOBS = 10**7
_SEPARATORS = {" ": "PersonalPoolSpace", "\t": "PersonalPoolTab", ",": "PersonalPoolComma"}


def write(description: Description, count: int | None, items: Items | None, folder: Path) -> Path:
    """The file for condor_submit: the user's own where that will do, or else one in `folder`."""
    as_it_is = count is None and items is None
    if isinstance(description, (str, os.PathLike)):
        if "\n" in os.fspath(description):
            raise OptionError(
                "A string is taken as the path of a submit file, and this one has several lines.",
                remedy="Pass a mapping, or wrap the text in io.StringIO.",
            )
        text, is_readable = repair.read(description, "submit file")
        suits = as_it_is and is_readable and _QUEUE.search(text)
        if suits and repair.with_readable_items(text, Path.cwd(), folder) == text:
            return Path(description).absolute()
    elif hasattr(description, "read"):
        data = description.read(repair.FILE_LIMIT_MB * 2**20)
        text = textfile.decode(os.fsencode(data), "The description", "surrogateescape")
    elif hasattr(description, "getQArgs"):  # a Submit, of either bindings
        text = _commands(description) + (_own_queue(description) if as_it_is else "")
    elif isinstance(description, Mapping):
        text = _commands(description)
    else:
        raise OptionError(
            f"A {type(description).__name__} is not a submit description.",
            remedy="Give a mapping, an htcondor2.Submit, or a submit file or its path.",
        )
    if as_it_is and _QUEUE.search(text):
        return repair.save(folder / "job.sub", repair.with_readable_items(text, Path.cwd(), folder))
    return repair.save(folder / "job.sub", _without_queue(text) + _queue(count, items, folder))


def macro_arguments(macros: Mapping[str, Any]) -> list[str]:
    """As condor_submit takes them on its command line."""
    return [_command(key, value).replace(" = ", "=", 1) for key, value in macros.items()]


def _without_queue(text: str) -> str:
    queues = _QUEUE.findall(text)
    if len(queues) > 1 or (queues and not re.fullmatch(r"[\s\d]*", queues[0])):
        raise OptionError(
            "The description says itself which jobs to queue.",
            remedy="Leave out count and itemdata, or end it with a plain `queue`.",
        )
    return _QUEUE.sub("", text) + "\n"


def _queue(count: int | None, items: Items | None, folder: Path) -> str:
    statement = f"queue {units.count(1 if count is None else count, 'count', 1, _MOST_JOBS)}"
    if items is None:
        return f"{statement}\n"
    macros = "".join(f"{name} = {NOTHING}{it}{NOTHING}\n" for it, name in _SEPARATORS.items())
    return f"{macros}{statement} {_write_items(items, folder / 'items')} from {folder / 'items'}\n"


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


def _write_items(items: Items, path: Path) -> str:
    """Write one row for each item, and return the names of the columns."""
    names: list[str] = []
    with path.open("w", encoding="utf-8") as file:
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
            file.write(",".join(map(_cell, cells)) + "\n")
    if not names:
        raise OptionError(
            "itemdata is empty, so there is no job.", remedy="Give at least one item."
        )
    return ",".join(map(language.check_key, names))


def _cell(text: str) -> str:
    """Spell with macros what condor_submit would take for a separator, a comment or a line end."""
    spelled = re.sub("[ \t,]", lambda found: f"$({_SEPARATORS[found[0]]})", text)
    return spelled if re.fullmatch(r"[^#].*(?<!\\)", spelled) else f"{NOTHING}{spelled}{NOTHING}"
