"""HTCondor's config language: writing a value so that it sets its own key and no other."""

from __future__ import annotations

import os
import re

from personalpool.errors import OptionError

_KEYWORDS = {"use", "include", "if", "elif", "else", "endif", "error", "warning"}
NOTHING = "$(PERSONALPOOL_NOTHING)"  # never defined, so it expands to nothing


def check_key(key: object) -> str:
    if (
        not isinstance(key, str)
        or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z0-9_]+)*", key)
        or key.lower() in _KEYWORDS
    ):
        raise OptionError(
            f"{key!r} is not the name of a setting.",
            remedy="Names have letters, digits, '_' and '.'. Statements such as `use` belong in"
            " raw_config or a --config file.",
        )
    return key


def as_text(key: str, value: object) -> str:
    """A Python value as HTCondor spells it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    if isinstance(value, (list, tuple)):
        return ", ".join(as_text(key, item) for item in value)
    if isinstance(value, (set, frozenset)):
        return ", ".join(sorted(as_text(key, item) for item in value))
    # Numbers and ClassAd expressions print as HTCondor reads them; bytes and dicts do not.
    if isinstance(value, (bytes, dict)) or str(value).startswith(f"<{type(value).__name__} "):
        raise OptionError(
            f"The value of {key} is a {type(value).__name__}.",
            remedy="Give text, a number, a bool, a path, None or a list of those.",
        )
    text = str(value)
    if found := re.search(r"[\x00\ud800-\udfff]", text):
        raise OptionError(f"The value of {key} contains {found[0]!r}.", remedy="Remove it.")
    return text


def protect_line_end(line: str) -> str:
    """Keep a trailing backslash from swallowing the next line."""
    line = line.strip(" \t\r\f\v")
    return line + NOTHING if line.endswith("\\") else line


def assignment(key: str, text: str) -> str:
    """The statement that gives `key` this value. Macros such as $(LOG) still expand."""
    lines = [protect_line_end(line) for line in text.strip("\r\n").split("\n")]
    if len(lines) == 1:
        return f"{key} = {lines[0]}".rstrip(" ")
    tag = "end"
    while any(f"@{tag}" in line for line in lines):
        tag += "x"
    return "\n".join([f"{key} @={tag}", *lines, f"@{tag}"])


def job_variable(name: str, value: str) -> str:
    """One entry of STARTER_JOB_ENVIRONMENT, which stands in double quotes."""
    quoted = value.replace("'", "''").replace('"', '""')
    # A $(DOLLAR) straight after another is not expanded, so every second one leaves the quotes.
    quoted = quoted.replace("$$", "$'$'").replace("$", "$(DOLLAR)")
    return f"{name}='{quoted}'"


def split_list(value: str) -> list[str]:
    return [item for item in re.split(r"[,\s]+", value) if item]


def parse_dump(text: str) -> dict[str, tuple[str, str, list[str]]]:
    """`condor_config_val -dump` as {UPPER-CASE KEY: (key, value, comment lines under it)}."""
    settings = {}
    pattern = r"^([\w.]+) (?:= ?(.*)|@=(\w+)\n((?:.*\n)*?)@\3)$((?:\n #.*)*)"
    for key, line, _, block, comments in re.findall(pattern, text, re.MULTILINE):
        value = "\n".join(part.strip() for part in block.rstrip().split("\n")) if block else line
        settings[key.upper()] = (key, value, comments.split("\n")[1:])
    return settings


def literal(value: object) -> str:
    """A Python value as a ClassAd's, in a form that the config language leaves as it is."""
    if isinstance(value, list):
        return "{" + ", ".join(map(literal, value)) + "}"
    if not isinstance(value, str):
        return str(value).lower()
    text = re.sub(r"(?<!\$)\$(?=\w*\()", "$(DOLLAR)", value.replace('"', '\\"'))
    return f'"{text}"'
