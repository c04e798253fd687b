"""Finding and reading profiles, and the config files that ship with the package."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any

from personalpool.errors import OptionError
from personalpool.spec import textfile, units
from personalpool.spec.names import did_you_mean

SITE = "site"

_INCLUDE = re.compile(r"^[ \t]*include[ \t]+profile[ \t]*:[ \t]*(\S*)[ \t]*$", re.I | re.M)
_DURATION = re.compile(
    r"^(\s*PERSONALPOOL_MAX_RUN_TIME\s*=\s*)((?:[\d.]+ ?[a-z]+ ?)+)$", re.I | re.M
)
_DIR = Path(__file__).parents[1] / "configs"  # in a checkout, a link to the one at the top


def base_file(name: str) -> Path:
    return _DIR / "base" / f"{name}.conf"


def base(name: str) -> str:
    return base_file(name).read_text(encoding="utf-8")


def names() -> list[str]:
    return sorted(path.stem for path in _DIR.glob("*.conf"))


def resolve(profile: str) -> str:
    """A shipped profile's name as it is; a file as an absolute path, so it can be remembered."""
    if profile in names():
        return profile
    if Path(profile).is_file():
        return str(Path(profile).absolute())
    remedy = f"Choose from {', '.join(names())}, or give the path of a .toml or config file."
    if nearest := did_you_mean(os.path.basename(profile), names()):
        remedy = f"Did you mean {nearest}? {remedy}"
    raise OptionError(f"There is no profile {profile!r}.", remedy=remedy)


def is_toml(profile: str) -> bool:
    return profile.lower().endswith(".toml")


def read_toml(path: str) -> tuple[str, dict[str, Any]]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    text = textfile.read(path, "profile")
    try:
        return text, tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        remedy = 'Correct it. Text needs straight quotes, as in memory = "4G".'
        raise OptionError(f"{path} is not TOML: {error}.", remedy=remedy) from None


def base_of(name: str, folder: str) -> str:
    """The profile on which a TOML file in `folder` builds."""
    if is_toml(name):
        what = f"profile: {name!r} is a TOML file too."
        raise OptionError(what, remedy="Build on a shipped profile, or on a config file.")
    path = os.path.join(folder, name)
    return resolve(path if name not in names() and os.path.isfile(path) else name)


def read(profile: str) -> str:
    path = _DIR / f"{profile}.conf" if profile in names() else profile
    return textfile.read(path, "profile")


def chain(profile: str) -> dict[str, str]:
    """The texts of the shipped profiles that this one builds on, and then its own."""
    if is_toml(profile):
        base = read_toml(profile)[1].get("profile")
        return chain(base_of(str(base), os.path.dirname(profile))) if base else {}
    text = read(profile)
    texts: dict[str, str] = {}
    for name in _INCLUDE.findall(text):
        if name not in names():
            what = f"The profile {profile} includes {name!r}, which is not a profile."
            raise OptionError(what, remedy=f"Choose from {', '.join(names())}.")
        texts |= chain(name)
    return texts | {profile: _DURATION.sub(_in_seconds, _INCLUDE.sub("", text))}


def machines_file(profile: str) -> Path | None:
    """The TOML file with the machines of the shipped site that this profile is, or builds on."""
    shipped = [name for name in chain(profile) if name in names()]
    files = (_DIR / f"{name}.toml" for name in reversed(shipped))
    return next((file for file in files if file.exists()), None)


def _in_seconds(setting: re.Match[str]) -> str:
    return f"{setting[1]}{units.seconds(setting[2], 'PERSONALPOOL_MAX_RUN_TIME'):.0f}"


def for_workers(profile: str | None) -> str | None:
    """The rules of a pool's profile, without the parts that a TOML file gives it."""
    if profile and is_toml(profile):
        profile = next(reversed(chain(profile)), None)
    return None if profile == "default" else profile


def summaries() -> list[str]:
    """Each profile's first line says what it is for."""
    return [read(name).partition("\n")[0].removeprefix("# ") for name in names()]
