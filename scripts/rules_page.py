"""Write docs/rules.md from the rules' own docstrings."""

import inspect
import shlex
from pathlib import Path

from personalpool.sites.check.rules import FAMILIES, RULES

PAGE = Path(__file__).parents[1] / "docs/rules.md"
START = """\
# The rules of `pool check`

Each finding of a [check](rehearse.md) names its rule. `pool check --rules` lists them.

| Severity | Means |
|---|---|
| error | The mistake is certain, and the verdict is `fail`. |
| warning | It is likely a mistake. Only `--strict` fails on it. |
| unknown | The work cannot be checked here, and the verdict is `unknown`. |
| note | A check lists it under "Not checked". A rehearsal's verdict is `unknown`. |

`--ignore RULE` drops a rule's findings, in `pool check` and `pool rehearse`. A comment drops them
for the statement below it:

```ini
# pool: ignore shell-syntax-in-arguments, comment-after-value
arguments = --separator | --colour #ff0000
```

The examples use a script `job.sh` and a file `data.csv`. `<U+FEFF>` stands for that character.
"""


def text():
    parts = [START]
    for family in FAMILIES:
        parts.append(f"## {inspect.getdoc(family).rstrip('.')}\n")
        for rule in RULES.values():
            if rule.find.__module__ == family.__name__:
                parts += section(rule)
    return "\n".join(parts)


def section(rule):
    files = rule.example_files
    command = shlex.join(["pool", "check", next(iter(files)), *rule.example_options])
    listing = "".join(f"==> {name} <==\n{lines}" for name, lines in files.items())
    return [
        f"### {rule.name}\n",
        f"*{rule.severity.value.capitalize()}.* {rule.summary}\n{rule.reason}\n",
        f"```console\n{listing}\n$ {command}\n```\n",
    ]


if __name__ == "__main__":
    PAGE.write_text(text())
