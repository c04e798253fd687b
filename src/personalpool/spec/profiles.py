"""The config files that ship with the package."""

from __future__ import annotations

import re
from pathlib import Path

from personalpool.errors import OptionError
from personalpool.spec import textfile

SITE = "site"

_INCLUDE = re.compile(r"^[ \t]*include[ \t]+profile[ \t]*:[ \t]*(\S*)[ \t]*$", re.I | re.M)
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
    raise OptionError(
        f"There is no profile {profile!r}.",
        remedy=f"Choose from {', '.join(names())}, or give the path of a config file.",
    )


def read(profile: str) -> str:
    path = _DIR / f"{profile}.conf" if profile in names() else profile
    return textfile.read(path, "profile")


def chain(profile: str) -> dict[str, str]:
    """The texts of the shipped profiles that this one builds on, and then its own."""
    text = read(profile)
    texts: dict[str, str] = {}
    for name in _INCLUDE.findall(text):
        if name not in names():
            what = f"The profile {profile} includes {name!r}, which is not a profile."
            raise OptionError(what, remedy=f"Choose from {', '.join(names())}.")
        texts |= chain(name)
    return texts | {profile: _INCLUDE.sub("", text)}


def summaries() -> list[str]:
    """Each profile's first line says what it is for."""
    return [read(name).partition("\n")[0].removeprefix("# ") for name in names()]
