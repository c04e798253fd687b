"""`capture`: writing a profile of the pool that this machine's HTCondor tools reach."""

from __future__ import annotations

import datetime
import functools
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from personalpool.errors import PoolError
from personalpool.sites.capture import machines as captured_machines
from personalpool.sites.capture import policy as captured_policy
from personalpool.spec import language, units

_SECONDS = 120


def capture(attributes: Collection[str] = (), schedd: str | None = None) -> tuple[str, list[str]]:
    """The profile's text, and what was left out or replaced.

    `attributes` are added to the allow-list.
    """
    import tomli_w

    which = ["-name", schedd] if schedd else []
    dump = _run("condor_config_val", *which, "-schedd", "-dump")
    settings = {key: value for key, (_, value, _) in language.parse_dump(dump).items()}
    is_personal = functools.cache(captured_policy.names_in(settings).is_part_of)
    resources = Counter[str]()

    def slots() -> Iterator[str]:
        """On the way, it notes the most that any slot has of each custom resource."""
        for slot in _slots():
            for name, amount in captured_machines.custom_resources(slot).items():
                resources[name] = max(resources[name], amount)
            yield slot

    machines, left_out = captured_machines.fold(slots(), attributes, is_personal)
    config, dropped = captured_policy.choose(settings)
    for name, amount in resources.items():
        if is_personal(name):
            left_out.append("A resource that is called after a user or a project.")
        else:
            config[f"MACHINE_RESOURCE_{name}"] = str(amount)
    version = _run("condor_config_val", *which, "-schedd", "CONDOR_VERSION")
    if units.version_tuple(version) >= (25, 14):
        config.setdefault("SUBMIT_PREVENT_MULTI_QUEUE", "true")
    left_out += dropped
    notes = [
        f"Captured on {datetime.date.today()} with `pool capture`. Left out or replaced:",
        *left_out,
    ]
    heading = "".join(f"# {note}\n" for note in notes)
    table: dict[str, Any] = {"profile": "site", "machines": machines, "config": config}
    return f"{heading}\n{tomli_w.dumps(table, multiline_strings=True)}", left_out


def _find_tool(name: str) -> str:
    if not (path := shutil.which(name)):
        raise PoolError(
            f"There is no {name} on PATH.", remedy="Run this on the site's access point."
        )
    return path


def _failure(tool: str, output: str) -> PoolError:
    lines = [line for line in output.splitlines() if line.strip()][:4]
    return PoolError(f"{tool} failed.", lines, "Run this where condor_q and condor_status work.")


def _run(tool: str, *arguments: str) -> str:
    try:
        done = subprocess.run(
            [_find_tool(tool), *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _failure(tool, f"It gave no answer in {_SECONDS} s.") from None
    if done.returncode:
        raise _failure(tool, done.stderr or done.stdout)
    return done.stdout


def _slots() -> Iterator[str]:
    """Each slot's ad as it comes, since all the ads of a large pool would not fit into memory."""
    command = [_find_tool("condor_status"), "-constraint", "DynamicSlot =!= true", "-long"]
    with tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, errors="replace"
        ) as child:
            rest = ""
            while child.stdout and (chunk := child.stdout.read(2**20)):
                *ads, rest = (rest + chunk).split("\n\n")
                yield from ads
            yield from filter(str.strip, [rest])
        errors.seek(0)
        if child.returncode:
            raise _failure("condor_status", errors.read())
