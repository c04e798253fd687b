"""Choosing what may be copied of a schedd's config. Whatever is in doubt is left out.

The result is run here, so it must start no program, open the pool to nobody, and hold no secret,
address, path, or name of a user or a project. That goes for the notes on it too.

It must also refuse no job that the site takes. So a rule that would come out otherwise here is left
out, and then so is each rule that reads what it would have set.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping

from personalpool.sites import dependencies
from personalpool.sites.capture.names import (
    OWN_ATTRIBUTE,
    STRING,
    Names,
    has_a_secret_number,
    has_private_text,
)
from personalpool.spec import language

# The settings that shape a job's ad at submission, each with the attribute that it sets.
_SUBMIT_SETTINGS = {
    "APPEND_REQUIREMENTS": "Requirements",
    "APPEND_REQ_VANILLA": "Requirements",
    "JOB_DEFAULT_REQUESTCPUS": "RequestCpus",
    "JOB_DEFAULT_REQUESTMEMORY": "RequestMemory",
    "JOB_DEFAULT_REQUESTDISK": "RequestDisk",
}
_SCHEDD_SETTINGS = (
    *("SUBMIT_ALLOW_GETENV", "SUBMIT_PREVENT_MULTI_QUEUE", "MAX_JOBS_PER_SUBMISSION"),
    *("MAX_JOBS_PER_OWNER", "SYSTEM_PERIODIC_HOLD", "SYSTEM_PERIODIC_REMOVE"),
    "SYSTEM_PERIODIC_RELEASE",
)
_PLAIN_SETTINGS = (*_SUBMIT_SETTINGS, *_SCHEDD_SETTINGS)
# A twin's user has another account and pretend credentials, and its Docker jobs run in Apptainer.
_OTHERWISE_IN_A_TWIN = (
    *("Owner", "User", "OAuthServicesNeeded", "SendCredential", "ScitokensFile", "NotifyUser"),
    *("DockerImage", "WantDocker", "WantDockerImage", "ContainerImage", "WantContainer"),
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
# Text that a rule may have: a few short words, or a version. It can be no address, path or key.
_PLAIN_TEXT = re.compile(r"(?:(?:[A-Za-z_-]{1,16}\d{0,3}|\d{1,4}(?:\.\d{1,3})?)(?:[ ,_-]+|$)){0,6}")
_MACRO = re.compile(r"\$\((?!MY\.)([\w.]+)(?::([^()]*))?\)", re.IGNORECASE)
_NOT_A_VALUE = re.compile(
    r"SEC_|ALLOW_|DENY_|.*(PASSW|SECRET|TOKEN|KEY|USER|HOST|DOMAIN|ADMIN)", re.I
)
_DEEPEST, _LONGEST = 8, 40
_LONGEST_RULE = 2**16


class UnsafeError(Exception):
    """A rule cannot be copied. The message says why, and never quotes the rule."""


def choose(settings: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The config to copy, and notes on what was left out.

    `settings` are not expanded, and have keys in upper case.
    """
    policy = _PolicyCopy(settings)
    # In the order in which they act on a job, since each may read what those before it have set.
    policy.copy_submit_commands()
    policy.copy_settings(_SUBMIT_SETTINGS)
    policy.copy_transforms()
    policy.copy_settings(_SCHEDD_SETTINGS)
    policy.copy_requirements()
    notes = [*policy.notes, "The reasons of submit requirements, and all other settings."]
    if any(key.endswith("_NAMES") for key in policy.config):
        notes.append("The rules' own names. Each is replaced by its place in the site's list.")
    return policy.config, notes


def names_in(settings: Mapping[str, str]) -> Names:
    """The names of users and projects that the schedd's rules give away."""
    rules = {}
    for key, text in _with_submit_attributes(settings).items():
        if key in _PLAIN_SETTINGS or key.startswith(("JOB_TRANSFORM_", "SUBMIT_REQUIREMENT_")):
            rules[key] = text
            with contextlib.suppress(UnsafeError):
                rules[key] = _expanded(text, settings)
    return Names({key: text for key, text in rules.items() if not key.endswith("_REASON")})


class _PolicyCopy:
    def __init__(self, settings: Mapping[str, str]) -> None:
        self.config: dict[str, str] = {}
        self.notes: list[str] = []
        self._settings = _with_submit_attributes(settings)
        self._names = names_in(settings)
        self._unknown = dependencies.UnknownAttributes()
        self._unknown.add(_OTHERWISE_IN_A_TWIN)

    def copy_settings(self, keys: Iterable[str]) -> None:
        for key in filter(self._settings.get, keys):
            try:
                self.config[key] = self._expression(self._settings[key], key)
            except UnsafeError as doubt:
                self.notes.append(f"{key}, which {doubt}.")
                if key in _SUBMIT_SETTINGS:
                    self._unknown.add([_SUBMIT_SETTINGS[key]])

    def copy_submit_commands(self) -> None:
        """A command's value only gives its type."""
        text = _with_macros(self._settings.get("EXTENDED_SUBMIT_COMMANDS", ""), self._settings)
        lines = []
        commands = re.findall(r'(?im)(?:^|[;\[])\s*(\w+)\s*=\s*(true|false|-?\d+|"[\w ,]*|)', text)
        for number, (name, value) in enumerate(commands, 1):
            # The types "list" and "filename" make HTCondor rewrite the user's text.
            is_plain = value and not re.match(r'"(list|file)', value, re.IGNORECASE)
            if is_plain and not (_POWERFUL.search(name) or self._names.is_part_of(name)):
                example = '""' if value.startswith('"') else re.sub(r"[1-9]\d*", "1", value)
                lines.append(f"{name} = {example}")
            else:
                self.notes.append(f"Submit command {number}, which may name a file or a person.")
                self._unknown.add([name])
        if lines:
            self.config["EXTENDED_SUBMIT_COMMANDS"] = "\n".join(lines)

    def copy_transforms(self) -> None:
        for number, key in self._rules("JOB_TRANSFORM"):
            try:
                statements = self._statements(self._settings[key])
            except UnsafeError as doubt:
                self.notes.append(f"Transform {number}, which {doubt}.")
                self._unknown.add_those_set_by(_with_macros(self._settings[key], self._settings))
            else:
                self._add_rule("JOB_TRANSFORM", number, "\n".join(statements))

    def copy_requirements(self) -> None:
        """None in doubt is kept as a warning, since even that refuses a job if it is undefined."""
        for number, key in self._rules("SUBMIT_REQUIREMENT"):
            try:
                text = self._requirement(self._settings[key])
            except UnsafeError as doubt:
                self.notes.append(f"Submit requirement {number}, which {doubt}.")
                continue
            own_key = self._add_rule("SUBMIT_REQUIREMENT", number, text)
            only_warns = _with_macros(self._settings.get(f"{key}_IS_WARNING", ""), self._settings)
            if only_warns.lower() not in ("", "false", "no", "0"):
                self.config[f"{own_key}_IS_WARNING"] = "true"

    def _requirement(self, original: str) -> str:
        text = self._expression(original)
        added = _with_macros("$(SCHEDD_ATTRS) $(SCHEDD_EXPRS)", self._settings)
        if dependencies.reads_the_schedds_ad(text, language.split_list(added)):
            raise UnsafeError("reads the schedd's own ad")
        return text

    def _rules(self, kind: str) -> Iterator[tuple[int, str]]:
        """Each rule's place and key. A rule is often called after the person that it is for."""
        listed = _with_macros(self._settings.get(f"{kind}_NAMES", ""), self._settings)
        names = _MACRO.sub(lambda unset: unset[2] or "", listed)
        keys = (f"{kind}_{name}".upper() for name in language.split_list(names))
        defined = (key for key in keys if key in self._settings and "PERSONALPOOL" not in key)
        return enumerate(defined, 1)

    def _add_rule(self, kind: str, number: int, text: str) -> str:
        listed = self.config.get(f"{kind}_NAMES", f"$({kind}_NAMES)")
        self.config[f"{kind}_NAMES"] = f"{listed} Site{number}"
        self.config[f"{kind}_Site{number}"] = text
        return f"{kind}_Site{number}"

    def _statements(self, transform: str) -> list[str]:
        statements = []
        for line in map(str.strip, transform.replace("\\\n", " ").split("\n")):
            if not line or re.match(r"#|NAME\s", line, re.IGNORECASE):
                continue
            text = self._expression(line)
            if not (statement := _STATEMENT.fullmatch(text)):
                raise UnsafeError("has more than plain statements like SET")
            if any(_POWERFUL.search(name) for name in statement.groups() if name):
                raise UnsafeError("sets a program, a file or an identity")
            if re.match(r"(el)?if\s.*\$.*[=!]=\s*[A-Za-z_]", text, re.IGNORECASE):
                raise UnsafeError("has text that may be a name or a secret")  # without quotes
            if re.match(r"(el)?if\s+(!\s*)?(defined\s+(?!MY\.)[a-z_]|version\b)", text, re.I):
                raise UnsafeError("uses the site's environment")
            statements.append(text)
        return statements

    def _expression(self, text: str, key: str = "") -> str:
        text = " ".join(_expanded(text, self._settings).split("\n"))
        strings = [OWN_ATTRIBUTE.sub("", string) for string in STRING.findall(text)]
        code = STRING.sub("", text)
        if "$" in OWN_ATTRIBUTE.sub("", text) or re.search(r'["\\@]', code):
            raise UnsafeError("uses the site's environment")
        if (strings or "$" in text) and _NAMES_PEOPLE.search(text):
            raise UnsafeError("may name a user, a machine or a secret")
        if not all(len(each) <= _LONGEST and _PLAIN_TEXT.fullmatch(each) for each in strings):
            raise UnsafeError("has text that may be an address, a path or a secret")
        if re.search(r"//|/\*|#|'", code):
            raise UnsafeError("has a comment, or text in single quotes")
        identifiers = re.findall(r"\w+", " ".join([code, *OWN_ATTRIBUTE.findall(text)]))
        if any(map(self._names.is_part_of, identifiers)):
            raise UnsafeError("has an attribute that is called after a user or a project")
        if not key.startswith(("MAX_", "JOB_DEFAULT_")) and has_a_secret_number(text):
            raise UnsafeError("has a number that may be a secret")
        if has_private_text(text):
            raise UnsafeError("has text that may be a name or a secret")
        if self._unknown.are_read_by(text):
            raise UnsafeError("reads what the site's schedd, or a rule that is left out, sets")
        return text


def _with_submit_attributes(settings: Mapping[str, str]) -> dict[str, str]:
    """The settings, with each of SUBMIT_ATTRS as a transform that comes before the site's own.

    Copied as a setting, an attribute could have the name of any other setting.
    """
    names = language.split_list(_with_macros("$(SUBMIT_ATTRS) $(SUBMIT_EXPRS)", settings))
    transforms = {}
    for name in (name.lstrip("+") for name in names):
        if value := settings.get(name.upper()):
            transforms[f"{name}_Default"] = f"DEFAULT {name} {value}"
    more = {f"JOB_TRANSFORM_{name.upper()}": text for name, text in transforms.items()}
    order = [*transforms, settings.get("JOB_TRANSFORM_NAMES", "")]
    return {**settings, **more, "JOB_TRANSFORM_NAMES": " ".join(order)}


def _expanded(text: str, settings: Mapping[str, str]) -> str:
    """Expand the macros but $(MY.Name), which HTCondor's own expansion would take away."""

    def value(macro: re.Match[str]) -> str:
        if _NOT_A_VALUE.match(macro[1]):
            raise UnsafeError("uses a setting that is private")
        return settings.get(macro[1].upper()) or macro[2] or ""

    for _ in range(_DEEPEST):
        text = _MACRO.sub(value, text)
        if len(text) > _LONGEST_RULE:
            raise UnsafeError("is too long")
    return text


def _with_macros(text: str, settings: Mapping[str, str]) -> str:
    """Expand the macros that are settings, even private ones. The result is never copied."""
    for _ in range(_DEEPEST):
        if len(text) <= _LONGEST_RULE:
            text = _MACRO.sub(lambda macro: settings.get(macro[1].upper(), macro[0]), text)
    return text.strip()
