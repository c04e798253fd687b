"""The mistakes that a check finds. Each is one function with the decorator `rule`.

To add one, write it in the module of its family, with a reason and an example in its docstring.
Then `python scripts/rules_page.py` rewrites the manual's page, and the tests try the example.
"""

from personalpool.sites.check.rules import (
    commands,
    dags,
    files,
    inputs,
    macros,
    outputs,
    reading,
    site,
    values,
)
from personalpool.sites.check.rules.base import RULES, Rule, Severity

FAMILIES = (reading, commands, values, macros, files, inputs, outputs, dags, site)

__all__ = ["FAMILIES", "RULES", "Rule", "Severity"]
