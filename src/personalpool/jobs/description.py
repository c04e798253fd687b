"""Turning a mapping, an `htcondor2.Submit` or a file into a submit file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from personalpool.config import language, textfile, units
from personalpool.config.language import NOTHING
from personalpool.errors import OptionError

Description = Mapping[str, Any] | str | os.PathLike[str]
Items = Iterable[Mapping[str, Any] | str]

FILE_LIMIT_MB = 100
_QUEUE = re.compile(r"^[ \t]*queue\b(?![ \t]*=)(.*)$", re.IGNORECASE | re.MULTILINE)
_MOST_JOBS = 10**7
_SEPARATORS = {" ": "PersonalPoolSpace", "\t": "PersonalPoolTab", ",": "PersonalPoolComma"}


def write(description: Description, count: int | None, items: Items | None, folder: Path) -> Path:
    """The file for condor_submit: the user's own where that will do, or else one in `folder`."""
    if isinstance(description, (str, os.PathLike)):
        if "\n" in os.fspath(description):
            raise OptionError(
                "A string is taken as the path of a submit file, and this one has several lines.",
                remedy="Pass a mapping, or wrap the text in htcondor2.Submit.",
            )
        text = textfile.read(description, "submit file", FILE_LIMIT_MB)
        queues = _QUEUE.findall(text)
        if queues and count is None and items is None:
            return tidy(Path(description), text, folder)
        if len(queues) > 1 or (queues and not re.fullmatch(r"[\s\d]*", queues[0])):
            raise OptionError(
                f"{os.fspath(description)} says itself which jobs to queue.",
                remedy="Leave out count and itemdata, or end the file with a plain `queue`.",
            )
        text = _QUEUE.sub("", text) + "\n"
    elif isinstance(description, Mapping):
        text = "".join(_command(key, value) + "\n" for key, value in description.items())
        if count is None and items is None and hasattr(description, "getQArgs"):
            count, items = _own_queue(description)
    else:
        raise OptionError(
            f"A {type(description).__name__} is not a submit description.",
            remedy="Give a mapping, an htcondor2.Submit or the path of a submit file.",
        )
    if items is not None:
        text += "".join(f"{name} = {NOTHING}{it}{NOTHING}\n" for it, name in _SEPARATORS.items())
    text += f"queue {units.count(1 if count is None else count, 'count', 1, _MOST_JOBS)}"
    if items is not None:
        text += f" {_write_items(items, folder / 'items')} from {folder / 'items'}"
    (folder / "job.sub").write_text(text + "\n", encoding="utf-8")
    return folder / "job.sub"


def tidy(path: Path, text: str, folder: Path) -> Path:
    """`path` if it holds exactly `text`, or else a copy that HTCondor can read."""
    if path.is_file() and path.read_bytes().rstrip(b"\n") == text.encode().rstrip(b"\n"):
        return path.absolute()
    folder.mkdir(exist_ok=True)
    (folder / path.name).write_text(text, encoding="utf-8")
    return folder / path.name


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


def _own_queue(submit: Any) -> tuple[int, Items | None]:
    found = re.match(r"\s*(\d+\b)?\s*(.*)", submit.getQArgs() or "", re.DOTALL)
    assert found is not None
    return int(found[1] or 1), submit.itemdata() if found[2] else None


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
