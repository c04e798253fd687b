"""The names that users give to pools, workers and the like."""

import re
from collections.abc import Iterable

from personalpool.errors import OptionError


def check_name(name: str, kind: str = "pool") -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,49}", name):
        raise OptionError(
            f"{name!r} is not a {kind} name.",
            remedy="Use up to 50 letters, digits, '.', '_' and '-', with a letter or digit first.",
        )
    return name


def did_you_mean(word: object, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The nearest of `known`, in any case, or an empty string."""
    import difflib

    spelled = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(str(word).lower(), spelled, 1, cutoff)
    return spelled[nearest[0]] if nearest else ""


def unknown_key(place: str, key: object, known: Iterable[str]) -> OptionError:
    nearest = did_you_mean(key, known)
    remedy = f"Did you mean {nearest}?" if nearest else f"Choose from {', '.join(known)}."
    return OptionError(f"{f'{place}.' if place else ''}{key}: there is no such key.", remedy=remedy)
