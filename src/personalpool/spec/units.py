"""Sizes, durations, counts, ports and versions, as people write them."""

from __future__ import annotations

import datetime
import math
import re

from personalpool.errors import OptionError

Size = int | str
Duration = float | str | datetime.timedelta

_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_MIB = {"": 1, "k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_PART = (
    rf"({_NUMBER})\s*(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w)\s*"
)
_INT_MAX = 2**31 - 1  # HTCondor's integer settings


def size_mib(value: Size, what: str = "memory") -> int:
    """Mebibytes. Units are binary and a bare number is MiB, both as in HTCondor."""
    found = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])(?:i?b|i)?)?", str(value).strip().lower())
    mib = float(found[1]) * _MIB[found[2] or ""] if found else 0
    if not 0 < mib <= _INT_MAX:
        raise OptionError(
            f"{what}: {value!r} is not a size.", remedy="Write it like 4096 (MiB), 512M or 4G."
        )
    return math.ceil(mib)


def seconds(value: Duration, what: str, *, allow_zero: bool = False) -> float:
    total = -1.0
    text = str(value).strip().lower()
    if isinstance(value, datetime.timedelta):
        total = value.total_seconds()
    elif type(value) is float or re.fullmatch(_NUMBER, text):
        total = float(text)
    elif re.fullmatch(f"(?:{_PART})+", text):
        parts = re.findall(_PART, text)
        total = sum(float(n) * _SECONDS[unit if unit == "ms" else unit[0]] for n, unit in parts)
    if not (0 < total <= _INT_MAX or (allow_zero and total == 0)):
        raise OptionError(
            f"{what}: {value!r} is not a duration.",
            remedy="Write a positive one, like 90 (seconds), 90s, 1.5h or 1h30m.",
        )
    return total


def time_limit(value: Duration | None) -> float | None:
    """A `timeout` argument: None waits for ever, and 0 only looks."""
    return None if value is None else seconds(value, "timeout", allow_zero=True)


def count(value: int | str, what: str, least: int = 0, most: int = 100_000) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,10}", text) or not least <= int(text) <= most:
        raise OptionError(
            f"{what}: {value!r} is not a whole number from {least} to {most}.",
            remedy="Give a number in that range.",
        )
    return int(text)


def ports(value: int | str | range) -> range:
    text = f"{value.start}-{value.stop - 1}" if isinstance(value, range) else str(value)
    found = re.fullmatch(r"([0-9]{1,5})(?:\s*-\s*([0-9]{1,5}))?", text.strip())
    first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 1 <= first <= last <= 65535:
        raise OptionError(
            f"port: {value!r} is not a port or a range of ports.",
            remedy="Write it like 9618 or 9618-9700, from 1 to 65535.",
        )
    return range(first, last + 1)


def format_size(mib: float) -> str:
    for unit in "MG":
        if mib < 1024:
            return f"{mib:.1f}".removesuffix(".0") + f" {unit}iB"
        mib /= 1024
    return f"{mib:.1f} TiB"


def format_duration(total: float) -> str:
    """The two largest units, in a form that `seconds` reads back."""
    left = int(total)
    parts: list[str] = []
    for unit in "dhms":
        amount, left = divmod(left, int(_SECONDS[unit]))
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def version_tuple(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])
