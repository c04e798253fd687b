"""Finding the secrets that jobs were given, and masking them in text that may be published.

A secret is known by its name, as in `API_TOKEN=...` or `--password ...`, or by its form. A value
that is known by its name is then masked wherever it appears, since a job may print it by itself.
"""

from __future__ import annotations

import functools
import itertools
import json
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence

MASK = "<secret>"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_ANYWHERE = re.compile(
    r"passw(or)?d|passphrase|passcode|secret(?!ar)|token(?!iz|is)|credential|authorization"
    r"|(api|access|private|licen[cs]e)key"
)
_SECRET_AT_THE_END = frozenset(
    "key keys pass pw pwd pat pin auth creds cookie jwt bearer sig signature webhook".split()  # noqa: SIM905
)
# TOKEN_FILE and --password-length only say something about a secret.
_ABOUT_A_SECRET = frozenset(
    "file path dir directory name type method methods count length size limit error".split()  # noqa: SIM905
)
_QUANTITIES = ("max", "min", "num", "n", "no")  # as in --max-tokens and --no-password
_SWITCHES = ("true", "false", "none", "null", "yes", "no")

_NAME = r"(?<![\w.-])(?P<name>[\w.-]+)"
_VALUE = r"""(?P<value>(?:"[^"\n]*"|'[^'\n]*'|[^\s'"])+|['"][^\s'"]+)"""  # or a cut one
# Each looks ahead for its value, which may hold further names, as in `options=--token=...`.
_NAMED = tuple(
    re.compile(pattern)
    for pattern in (
        rf"{_NAME}(?=(?:=| += +){_VALUE})",
        rf"(?<![\w.-])(?P<name>--?\w[\w.-]*)(?=(?:[ \t]+|(?:' ')+|['\"], ['\"])(?![-=]){_VALUE})",
        rf"""{_NAME}(?=['"]: *(?P<value>"[^"\n]*"|'[^'\n]*'))""",
        # A header or YAML. In prose, as in "unexpected token: x", a colon is no assignment.
        rf"{_NAME}(?<![^\w-][Tt]oken)(?<![^\w-]key)(?=: +(?:(?:Bearer|Basic|[Tt]oken) +)?{_VALUE})",
    )
)
_FORMS = tuple(
    re.compile(pattern)
    for pattern in (
        r"://[^\s/:@]*:(?P<value>[^\s/]+)@",  # a password in a URL
        r"https?://(?P<value>[\w-]{20,})@",  # a token in place of a URL's user
        r"""(?<!\S)(?:-u|--user)[ =]['"]?[\w.@-]+:(?!\d+\b)(?P<value>[^\s'"]+)""",  # as for curl
        r"\bBearer +(?P<value>[\w.~+/=-]{8,})",
        r"(?P<value>eyJ[\w-]{8,}(?:\.[\w-]*){0,2})",  # a JWT, or our ticket's middle, even if cut
        r"\b(?P<value>(?:gh[pousr]_|github_pat_|gl(?:pat|rt|cbt|dt|ptt)-|dckr_pat_)[\w-]{16,})",
        r"\b(?P<value>(?:hf|npm|[sr]k_live|[sr]k_test)_[A-Za-z0-9]{20,})",
        r"\b(?P<value>(?:sk-|xox[a-z]-|xapp-|pypi-AgE|AIza|ya29\.|hv[sbr]\.)[\w-]{20,})",
        r"\b(?P<value>A[KS]IA[A-Z0-9]{16})\b",
        r"hooks\.slack\.com/services/(?P<value>[\w/]+)",
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(?P<value>.+?)(?=-----END|\Z)",
        # The end of some output may have only a key's last lines.
        r"(?m)(?P<value>(?:^(?: *std\w+: )?[A-Za-z0-9+/=]+\n)+)[^\n]*-----END [A-Z ]*PRIVATE KEY",
    )
)

_SHORTEST = 4  # a shorter value is masked only beside its name, or every "1" would go
_SHORTEST_PLAIN_KEY = 8  # `--key name` is as often a column's name
_PIECE = 16  # so many characters in a row of a longer secret give it away
_CUT_LINE = 200  # a line as long as this may have been cut, in the middle of a secret


@functools.lru_cache(4096)
def is_secret_name(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or name == "PWD" or words[-1] in _ABOUT_A_SECRET or words[0] in _QUANTITIES:
        return False
    return words[-1] in _SECRET_AT_THE_END or bool(_SECRET_ANYWHERE.search("".join(words)))


def split_words(text: str) -> list[str]:
    """The words of an ad's `Arguments` or `Environment`, without HTCondor's quotes."""
    if "'" not in text:
        return text.split()
    words = re.findall(r"(?:'(?:[^']|'')*'|[^\s'])+", text)
    quoted = re.compile(r"'((?:[^']|'')*)'")
    return [quoted.sub(lambda part: part[1].replace("''", "'"), word) for word in words]


def _unquoted(value: str) -> str:
    return re.sub(r"""(["'])(.*?)\1""", r"\2", value)


def _matches(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each secret's match, with the name that gave it away, if any."""
    names = {name for name in re.findall(r"[\w.-]+", text) if is_secret_name(name)}
    for pattern in _NAMED if names else ():
        for match in pattern.finditer(text):
            if match["name"] in names and _unquoted(match["value"]).lower() not in _SWITCHES:
                yield match["name"], match
    for pattern in _FORMS:
        yield from (("", match) for match in pattern.finditer(text))


class Secrets:
    """The values that have been learnt. Any text is masked for those, and by names and forms."""

    def __init__(self) -> None:
        self._pieces: set[str] = set()
        self._lengths: dict[str, set[int]] = {}  # of the pieces that have this beginning
        self._beginnings: set[str] = set()
        self._ends: set[str] = set()

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if is_secret_name(name):
                self._learn(name, value)
            self.learn_text(value)

    def learn_arguments(self, words: Sequence[str]) -> None:
        for flag, value in itertools.pairwise(words):
            is_a_flag = re.fullmatch(r"--?[\w.-]+", flag)
            if is_a_flag and is_secret_name(flag) and not value.startswith("--"):
                self._learn(flag, value)
            elif flag in ("-u", "--user") and any(_matches(f"{flag} {value}")):
                self._learn(flag, value.partition(":")[2])
        for word in words:
            name, _, value = word.partition("=")
            if re.fullmatch(r"[\w.-]+", name) and is_secret_name(name):
                self._learn(name, value)
            self.learn_text(word)

    def learn_text(self, text: str) -> None:
        for name, match in _matches(text):
            self._learn(name, _unquoted(match["value"]))

    def _learn(self, name: str, value: str) -> None:
        is_plain_key = name.strip("-").lower() in ("key", "keys")
        if value.lower() in _SWITCHES or (is_plain_key and len(value) < _SHORTEST_PLAIN_KEY):
            return
        spellings = {
            *map(str.strip, value.splitlines()),
            urllib.parse.unquote(value),
            urllib.parse.quote(value, safe="", errors="replace"),
            json.dumps(value)[1:-1],
            value.replace("'", "'\"'\"'"),  # within a word that is quoted for a shell
            re.sub(r"[^ -~]|[$\\\"]", "?", value),  # as in the description of a `pool run`
        }
        for spelling in spellings:
            if len(spelling) >= _SHORTEST:
                self._add(spelling)

    def _add(self, value: str) -> None:
        length = min(len(value), _PIECE)
        for start in range(len(value) - length + 1):
            piece = value[start : start + length]
            self._pieces.add(piece)
            self._lengths.setdefault(piece[:_SHORTEST], set()).add(length)
        for size in range(_SHORTEST, length):
            self._beginnings.add(value[:size])
            self._ends.add(value[-size:])

    def mask(self, text: str) -> str:
        spans = [match.span("value") for _, match in _matches(text)]
        if self._pieces:
            spans += [*self._known(text), *self._cut(text)]
        return _masked(text, spans)

    def _known(self, text: str) -> Iterator[tuple[int, int]]:
        for start in range(len(text) - _SHORTEST + 1):
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                if text[start : start + length] in self._pieces:
                    yield start, start + length

    def _cut(self, text: str) -> Iterator[tuple[int, int]]:
        """What is left of a secret at the edge of a line that was shortened before it came here."""
        for line in re.finditer(r"(?m)^(?: *std(?:out|err): )?(.+)", text):
            start, end = line.span(1)
            for size in range(_SHORTEST, _PIECE) if end - start >= _CUT_LINE else ():
                if text[start : start + size] in self._ends:
                    yield start, start + size
                if text[end - size : end] in self._beginnings:
                    yield end - size, end


def _masked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Spans that touch or overlap become one mask."""
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join([*parts, text[position:]])
