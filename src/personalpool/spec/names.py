"""The names that users give to pools, workers and the like."""

import re

from personalpool.errors import OptionError


def check_name(name: str, kind: str = "pool") -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,49}", name):
        raise OptionError(
            f"{name!r} is not a {kind} name.",
            remedy="Use up to 50 letters, digits, '.', '_' and '-', with a letter or digit first.",
        )
    return name
