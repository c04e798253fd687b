"""Keeping people's and projects' names, and whatever may be a secret, out of a captured profile.

Nothing tells a name or a password from another word. So a rule's text is copied only if it is a
word that sites have in common, and a rule with any other is left out.
"""

from __future__ import annotations

import pwd
import re
from collections.abc import Mapping

STRING = re.compile(r'"((?:\\.|[^"\\])*)"')
OWN_ATTRIBUTE = re.compile(r"\$\(MY\.\w+\)", re.IGNORECASE)

_COMMON_WORD = re.compile(
    r"true|false|yes|no|none|any|all|default|undefined|auto|always|never|if_needed|on_exit"
    r"|short|medium|long|slow|fast|small|large|low|normal|high|test|debug|interactive|cpu|gpu"
    r"|espresso|microcentury|longlunch|workday|tomorrow|testmatch|nextweek"  # CERN's flavours
    r"|vanilla|local|scheduler|parallel|docker|container|linux|windows|x86_64|aarch64|ppc64le"
    r"|(?:el|rhel|centos|almalinux|rocky|redhat|debian|ubuntu)\d{0,2}",
    re.IGNORECASE,
)
# Beside one of these, even a common word or a number is somebody's name, or a secret.
_PERSONAL = re.compile(
    r"Project|Group|Account|Acct|Owner|User|Experiment|Allocation|Grant|(?-i:VO|PI\b|PIN\b|Pin\b)"
    r"|Licen[cs]e|Secret|Pass|Token|Key|Serial|(?<!Reason)(?<!Sub)(?<!Exit)Code",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?<![\w.])\d{3,}")
_LONG_NUMBER = re.compile(r"(?<![\w.])\d{6,}")
_MEASURE = re.compile(r"Memory|Disk|Size|Time|Date|Duration|Bytes|Status|Prio|Usage", re.IGNORECASE)
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_FIRST_PERSON_UID, _NOBODY_UID = 1000, 65534
_SHORTEST_NAME = 3
_SHORTEST_PART = 4  # which leaves out Lab, Job, Has and the like
_HTCONDORS_WORD = re.compile(r"request|require|cpus|gpus|jobs|want|target|name|hold|system|site")


class Names:
    """The names that a site's rules and accounts give away."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        people = (user for user in pwd.getpwall() if _FIRST_PERSON_UID <= user.pw_uid < _NOBODY_UID)
        found = {user.pw_name for user in people}
        for line in "\n".join(settings.values()).split("\n"):
            if _PERSONAL.search(STRING.sub("", line)):
                for text in STRING.findall(OWN_ATTRIBUTE.sub("", line)):
                    found.update(re.findall(r"[\w-]+", text))
        names = {_letters(name) for name in found if not _COMMON_WORD.fullmatch(name)}
        parts = {part.lower() for name in found for part in _PART.findall(name)}
        self._names = {name for name in names if len(name) >= _SHORTEST_NAME}
        self._names.update(filter(_may_be_a_name, parts))  # Smith, of Smith_Lab

    def is_part_of(self, identifier: str) -> bool:
        """Whether an attribute is called after someone, as IsSmithJob is."""
        parts = [part.lower() for part in _PART.findall(identifier)]
        runs = (parts[start:end] for end in range(len(parts) + 1) for start in range(end))
        return any("".join(run) in self._names for run in runs)


def has_private_text(statement: str) -> bool:
    """Whether it has a word in quotes that may be a name or a secret."""
    is_personal = bool(_PERSONAL.search(STRING.sub("", statement)))
    texts = " ".join(STRING.findall(OWN_ATTRIBUTE.sub(" ", statement)))
    return any(
        len(word) > 1 and (is_personal or not _COMMON_WORD.fullmatch(word))
        for word in re.findall(r"\w[\w.-]*", texts)
    )


def has_a_secret_number(statement: str) -> bool:
    code = STRING.sub("", statement)
    if _PERSONAL.search(code) and _NUMBER.search(code) and not _MEASURE.search(code):
        return True
    return bool(_LONG_NUMBER.search(code)) and not _MEASURE.search(code)


def _may_be_a_name(part: str) -> bool:
    kinds = (_COMMON_WORD, _PERSONAL, _MEASURE, _HTCONDORS_WORD)
    return len(part) >= _SHORTEST_PART and not any(kind.fullmatch(part) for kind in kinds)


def _letters(name: str) -> str:
    return "".join(_PART.findall(name)).lower()
