"""Choosing what may be copied of a schedd's config. Whatever is in doubt is left out, and named.

The result is run here, so it must start no program, open the pool to nobody, and hold no secret,
address, path or user name.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping

from personalpool.spec import language

_PLAIN_SETTINGS = (
    *("SUBMIT_ALLOW_GETENV", "SUBMIT_PREVENT_MULTI_QUEUE", "MAX_JOBS_PER_SUBMISSION"),
    *("MAX_JOBS_PER_OWNER", "APPEND_REQUIREMENTS", "APPEND_REQ_VANILLA"),
    *("JOB_DEFAULT_REQUESTCPUS", "JOB_DEFAULT_REQUESTMEMORY", "JOB_DEFAULT_REQUESTDISK"),
    *("SYSTEM_PERIODIC_HOLD", "SYSTEM_PERIODIC_REMOVE", "SYSTEM_PERIODIC_RELEASE"),
)
_STATEMENT = re.compile(
    r"(?:REQUIREMENTS|if|elif)\s+[^=:\s].*|else|endif"
    r"|(?:SET|DEFAULT|EVALSET|EVALDEFAULT)\s+(?P<set>\w+)\s+.+"
    r"|DELETE\s+(?P<deleted>\w+)|(?:COPY|RENAME)\s+(?P<old>\w+)\s+(?P<new>\w+)",
    re.IGNORECASE,
)
# Attributes that choose a program, a file or an identity.
_POWERFUL = re.compile(
    r"^(In|Out|Err|Iwd)$|Cmd|Arg(s|uments)|Env|Transfer|Hook|Image|Universe|Log|Grid|Plugin|Owner"
    r"|User|x509|Container|Docker|Singul|Dir|Path|File|Mail|Notif|Jar|Java|VM|Cred|Token|OAuth"
    r"|Destination|Tool|Proxy|Secret|Passw|Key|Shell|Chirp|PersonalPool|Script|Exec(?!uteDuration)",
    re.IGNORECASE,
)
_NAMES_PEOPLE = re.compile(
    r"\b(Owner|User|OsUser|AcctGroupUser|AccountingGroup|x509\w*|AuthToken\w*|Machine|user(Map|Home))\b"
    r"|\w*(Secret|Passw|Token|Key)",
    re.IGNORECASE,
)
_STRING = re.compile(r'"((?:\\.|[^"\\])*)"')
# An address, a path, or a word that is long and odd enough to be a secret.
_PRIVATE = re.compile(
    r"\S*(?:@|/|\d+\.\d+\.\d+\.\d+|[0-9a-f]*::[0-9a-f]|\w\.(?:edu|org|com|net|gov|int|[a-z]{2})\b"
    r"|(?=\w*\d)(?=\w*[a-z])\w{12,})\S*",
    re.IGNORECASE,
)
_MACRO = re.compile(r"\$\((?!MY\.)([\w.]+)(?::([^()]*))?\)", re.IGNORECASE)
_NOT_A_VALUE = re.compile(
    r"SEC_|ALLOW_|DENY_|.*(PASSW|SECRET|TOKEN|KEY|USER|HOST|DOMAIN|ADMIN)", re.I
)
_DEEPEST = 8


class UnsafeError(Exception):
    """With what is in doubt, but never its text."""


def choose(settings: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """`settings` are not expanded, and have keys in upper case."""
    config, left_out = {}, []
    for key in filter(settings.get, _PLAIN_SETTINGS):
        try:
            config[key] = _expression(settings[key], settings)
        except UnsafeError as doubt:
            left_out.append(f"{key}, which {doubt}.")
    commands = re.findall(
        r"(?m)^\s*(\w+)\s*=\s*(true|false|-?\d+|\")", settings.get("EXTENDED_SUBMIT_COMMANDS", "")
    )
    if lines := [
        f"{name} = {kind * (1 + (kind == chr(34)))}"
        for name, kind in commands
        if not _POWERFUL.search(name)
    ]:
        config["EXTENDED_SUBMIT_COMMANDS"] = "\n".join(lines)
    for kind, read in (("JOB_TRANSFORM", _transform), ("SUBMIT_REQUIREMENT", _requirement)):
        taken = []
        names = _MACRO.sub(
            lambda it: settings.get(it[1].upper(), ""), settings.get(f"{kind}_NAMES", "")
        )
        for name in language.split_list(names):
            key = f"{kind}_{name}".upper()
            if re.fullmatch(r"\w+", name) and key in settings and "PERSONALPOOL" not in key:
                try:
                    config |= {
                        f"{kind}_Site{name}{end}": it for end, it in read(key, settings).items()
                    }
                    taken.append(f"Site{name}")
                except UnsafeError as doubt:
                    left_out.append(f"{kind}_{name}, which {doubt}.")
        if taken:
            config[f"{kind}_NAMES"] = " ".join([f"$({kind}_NAMES)", *taken])
    return config, [*left_out, "All other settings, among them security, paths and hooks."]


def _transform(key: str, settings: Mapping[str, str]) -> dict[str, str]:
    lines = []
    for line in map(str.strip, settings[key].replace("\\\n", " ").split("\n")):
        if not line or re.match(r"#|NAME\s", line, re.IGNORECASE):
            continue
        lines.append(line := _expression(line, settings))
        if not (statement := _STATEMENT.fullmatch(line)):
            raise UnsafeError("does more than to set attributes")
        if any(_POWERFUL.search(name) for name in statement.groups() if name):
            raise UnsafeError("sets a program, a file or an identity")
    return {"": "\n".join(lines)}


def _requirement(key: str, settings: Mapping[str, str]) -> dict[str, str]:
    found = {"": _expression(settings[key], settings)}
    if settings.get(f"{key}_IS_WARNING", "").lower() == "true":
        found["_IS_WARNING"] = "true"
    with contextlib.suppress(UnsafeError):
        reason = _expanded(settings.get(f"{key}_REASON", ""), settings)
        reason = _STRING.sub(
            lambda it: '"' + _PRIVATE.sub("...", it[1].replace('\\"', "'")) + '"', reason
        )
        found |= {"_REASON": _expression(reason, settings)} if reason else {}
    return found


def _expression(text: str, settings: Mapping[str, str]) -> str:
    text = " ".join(_expanded(text, settings).split("\n"))
    outside = _STRING.sub("", text)
    if "$" in re.sub(r"(?i)\$\(MY\.\w+\)", "", text) or re.search(r'["\\@]', outside):
        raise UnsafeError("uses the site's environment")
    if _STRING.search(text) and _NAMES_PEOPLE.search(outside):
        raise UnsafeError("may name a user, a machine or a secret")
    if any(map(_PRIVATE.search, _STRING.findall(text))):
        raise UnsafeError("has an address, a path or a secret")
    return text


def _expanded(text: str, settings: Mapping[str, str]) -> str:
    """HTCondor's own expansion would also take $(MY.Name) away."""

    def value(macro: re.Match[str]) -> str:
        if _NOT_A_VALUE.match(macro[1]):
            raise UnsafeError("uses a setting that is private")
        return settings.get(macro[1].upper()) or macro[2] or ""

    for _ in range(_DEEPEST):
        text = _MACRO.sub(value, text)
        if len(text) > 2**16:
            raise UnsafeError("is too long")
    return text
