"""Choosing what may be copied of a schedd's config. Whatever is in doubt is left out, and named.

The result is run here, so it must start no program, open the pool to nobody, and hold no secret,
address, path or user name.
"""

from __future__ import annotations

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
    r"\b(Owner|\w*User|Acc\w*Group|x509\w*|Machine|Name|user(Map|Home))\b"
    r"|Secret|Passw|Token|Key|Auth|Contact|Admin|Host|Server",
    re.IGNORECASE,
)
_ASSIGNED = re.compile(r"(?:set|default|(?:copy|rename)\s+\w+)[\s_]+(\w+)")
_STRING = re.compile(r'"((?:\\.|[^"\\])*)"')
# Text that may be copied: a few short words, or a version. It can be no address, path or key.
_PLAIN_TEXT = re.compile(r"(?:(?:[A-Za-z_-]{1,16}\d{0,3}|\d{1,4}(?:\.\d{1,3})?)(?:[ ,_-]+|$)){0,6}")
_OWN_ATTRIBUTE = re.compile(r"\$\(MY\.\w+\)", re.IGNORECASE)
_MACRO = re.compile(r"\$\((?!MY\.)([\w.]+)(?::([^()]*))?\)", re.IGNORECASE)
_NOT_A_VALUE = re.compile(
    r"SEC_|ALLOW_|DENY_|.*(PASSW|SECRET|TOKEN|KEY|USER|HOST|DOMAIN|ADMIN)", re.I
)
_DEEPEST, _LONGEST = 8, 40


class UnsafeError(Exception):
    """With what is in doubt, but never its text."""


def choose(settings: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """`settings` are not expanded, and have keys in upper case."""
    config, left_out, settings = {}, [], _with_submit_attributes(settings)
    unset: set[str] = set()  # attributes that a transform which was left out may set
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
                    if read is _requirement and unset & set(
                        re.findall(r"\w+", settings[key].lower())
                    ):
                        config[f"{kind}_Site{name}_IS_WARNING"] = "true"
                except UnsafeError as doubt:
                    left_out.append(f"{kind}_{name}, which {doubt}.")
                    unset.update(_ASSIGNED.findall(settings[key].lower()))
        if taken:
            config[f"{kind}_NAMES"] = " ".join([f"$({kind}_NAMES)", *taken])
    return config, [*left_out, "The reasons of submit requirements, and all other settings."]


def _transform(key: str, settings: Mapping[str, str]) -> dict[str, str]:
    lines = []
    for line in map(str.strip, settings[key].replace("\\\n", " ").split("\n")):
        if not line or re.match(r"#|NAME\s", line, re.IGNORECASE):
            continue
        lines.append(line := _expression(line, settings))
        if not (statement := _STATEMENT.fullmatch(line)):
            raise UnsafeError("has more than plain statements like SET")
        if any(_POWERFUL.search(name) for name in statement.groups() if name):
            raise UnsafeError("sets a program, a file or an identity")
    return {"": "\n".join(lines)}


def _requirement(key: str, settings: Mapping[str, str]) -> dict[str, str]:
    found = {"": _expression(settings[key], settings)}
    if settings.get(f"{key}_IS_WARNING", "").lower() == "true":
        found["_IS_WARNING"] = "true"
    return found  # without its reason, which is free text


def _expression(text: str, settings: Mapping[str, str]) -> str:
    text = " ".join(_expanded(text, settings).split("\n"))
    strings = [_OWN_ATTRIBUTE.sub("", it) for it in _STRING.findall(text)]
    if "$" in _OWN_ATTRIBUTE.sub("", text) or re.search(r'["\\@]', _STRING.sub("", text)):
        raise UnsafeError("uses the site's environment")
    if (strings or "$" in text) and _NAMES_PEOPLE.search(text):
        raise UnsafeError("may name a user, a machine or a secret")
    if not all(len(it) <= _LONGEST and _PLAIN_TEXT.fullmatch(it) for it in strings):
        raise UnsafeError("has text that may be an address, a path or a secret")
    return text


def _with_submit_attributes(settings: Mapping[str, str]) -> dict[str, str]:
    """As a first transform. Copied as settings, their names could be those of any other."""
    names = language.split_list(
        f"{settings.get('SUBMIT_ATTRS', '')} {settings.get('SUBMIT_EXPRS', '')}"
    )
    values = {
        it: settings[it.upper()]
        for it in (it.lstrip("+") for it in names)
        if settings.get(it.upper())
    }
    more = {f"JOB_TRANSFORM_{it.upper()}_DEFAULT": f"DEFAULT {it} {values[it]}" for it in values}
    order = [*(f"{it}_Default" for it in values), settings.get("JOB_TRANSFORM_NAMES", "")]
    return {**settings, **more, "JOB_TRANSFORM_NAMES": " ".join(order)}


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
