"""Having running daemons read their config again."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Sequence

from personalpool.errors import PoolTimeoutError
from personalpool.lifecycle.snapshot import Snapshot
from personalpool.runtime.tools import NoAnswerError
from personalpool.waiting import Deadline

_SECONDS, _QUERY_SECONDS = 30, 5


def take_up(snapshot: Snapshot, daemons: Sequence[str], key: str) -> None:
    """Return once each of `daemons` has the value that the config file now gives `key`."""
    wanted = snapshot.tools.output("condor_config_val", key)
    processes = snapshot.daemon_processes()
    for name in daemons:
        if process := processes[name]:
            process.signal(signal.SIGHUP)

    def has_it(name: str) -> bool:
        query = ["condor_config_val", "-address", snapshot.local_address(name), f"-{name.lower()}"]
        with contextlib.suppress(NoAnswerError):
            return snapshot.tools.ask([*query, key], {}, _QUERY_SECONDS) == wanted
        return False

    if not Deadline(_SECONDS).until(lambda: all(map(has_it, daemons))):
        remedy = f"Run `{snapshot.layout.command('restart')}`."
        raise PoolTimeoutError("The daemons did not take up the new config.", remedy=remedy)
