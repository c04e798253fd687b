"""Which files in a pool's directory are the pool's own, and deleting those alone.

Most are written by the daemons, which keep no list. So a file is the pool's if it has one of the
names below, or if the config named it before it existed. Anything else is the user's. No link is
followed. A new file of personalpool's needs its name here, or it will outlive its pool.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat

from personalpool.system import storage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Iterator

    from personalpool.system.storage import StrPath

EXPECTED_FORMAT = 1
OWNER_FILE = "pool.owner"  # see control/deletion.py

# These say what the directory is. They go last, so that a deletion which was cut short can go on.
_LAST = ("pool-invites.json", "pool.json", "pool.lock", OWNER_FILE)

_NAME = r"[^/]+"
_RANDOM = r"[a-z0-9_]{8}"  # from tempfile
_DRAFT = r"(\.[0-9a-f]{8}\.new)?"  # which `storage.replace` leaves if it is killed
_ROTATED = r"(\.(old|new|tmp|lock|\d+|\d{8}T\d{6}))?"
_DATED = r"(\.\d{8}T\d{6})?"
_ADDRESS = rf"\.{_NAME}_address(\.super)?(\.new)?"
_SANDBOX = r"dir_\d+(_\d+)?(\.recover)?"
_SCHEDD = rf"(schedds/{_NAME}/)?"  # each but the first has a spool of its own
_LOGS = (
    "Master|Collector|Negotiator|Match|Sched|SchedAudit|Shadow|Start|Starter|Proc|SharedPort|Cred"
    "|ShadowReconnect|XferStats|Keeper|Tool|Gridmanager"
)

_OWN_AT_THE_TOP = rf"(condor_config|pool\.json|pool-invites\.json){_DRAFT}"
# For each subdirectory, patterns for the paths within it. A directory goes with all that it holds.
_OWN = {
    "execute": [rf"({_NAME}/)?{_SANDBOX}"],
    "lock": [
        rf"(EventLog|Instance|Shadow|Gridmanager)Lock(\.{_NAME})?|shared_port_ad(\.new)?",
        rf"daemon_sock|FS_{_NAME}",
    ],
    "log": [
        rf"({_LOGS})Log(@[\w-]+)?{_ROTATED}",
        rf"StarterLog(@[\w-]+)?\.(\w+\d|testing){_ROTATED}",  # for each slot
        rf"{_ADDRESS}|\.{_NAME}_claim_id[^/]*|\.startd_docker_images[^/]*|ScheddRestartReport",
        rf"((startd|transfer)_history|events-of-\w+){_ROTATED}",
        rf"(events\.{_NAME}/)?pool-(events|measurements)\.json{_ROTATED}",
        r"core(\.[A-Z_\d]+)*|dprintf_failure\.\w+|report(-\d+)?\.html",
        rf"dags/\d+\.\d+-[0-9a-f]{{16}}\.json{_DRAFT}",
    ],
    "run": [
        rf"((state|stop|expected)\.json|clock\.sh|root_map|draft-[0-9a-f]{{8}}\.conf){_DRAFT}",
        r"fragments|parts|slot|issuer|clients|apptainer|cache|known_hosts",
        rf"procd_pipe[^/]*|tmp{_RANDOM}",
    ],
    "spool": [
        rf"{_SCHEDD}(job_queue\.log|Accountantnew\.log|spool_version)(\.(tmp|\d+))?",
        rf"{_SCHEDD}(epoch_|schedd_daemon_)?history{_DATED}",
        rf"{_SCHEDD}(\.schedd_classad(\.new)?|local_univ_execute|checkpoint-cleanup)",
        rf"{_SCHEDD}\d+/(\d+/)?cluster\d+\.(proc\d+|ickpt)\.subproc0(\.(tmp|swap))?",
        rf"{_SCHEDD}\d+/condor_submit\.\d+\.(digest|items)",
        rf"{_ADDRESS}|{_NAME}\.ccb_reconnect(\.new)?",
    ],
    "passwords.d": [rf"POOL{_DRAFT}"],
    "tokens.d": [rf"head{_DRAFT}"],
    "system_tokens.d": [],
    "tools.d": [r"condor_\w+|classad_(eval|version)|htcondor|htcondor_cli|by-address"],
    "jobs.d": [
        rf"unfinished|{_RANDOM}\.std(out|err)-end{_DRAFT}",
        rf"{_RANDOM}/(job\.sub|items\d*|events|\d+|\d+\.\d+\.std(out|err))",
        rf"{_RANDOM}/(run-{_NAME}|relay\.py|here|environment|in|work|specials)",
        rf"{_RANDOM}/(std(out|err)(\.live)?|core(\.\d+)*)",
    ],
}
# The pool's directories further down in which the user may have saved something too.
_FOLDERS = {
    "execute": _NAME,  # a named machine's
    "log": rf"events\.{_NAME}|dags",
    "spool": rf"schedds(/{_NAME})?|{_SCHEDD}\d+(/\d+)?",
    "jobs.d": _RANDOM,
}
# In a temporary pool: a rehearsal's working copy, its scratch files, and whatever jobs have left.
_SCRATCH = ("view", "run", "execute")


class _Inventory:
    """Paths are relative to `root`."""

    def __init__(self, root: StrPath, expected: Collection[str] = ()) -> None:
        self._root = root
        self._expected = expected

    def is_own(self, path: str) -> bool:
        top, _, rest = path.partition("/")
        if not rest:
            return bool(re.fullmatch(_OWN_AT_THE_TOP, top))
        if any(re.fullmatch(pattern, rest) for pattern in _OWN[top]):
            return True
        endings = (path.removeprefix(file) for file in self._expected if path.startswith(file))
        # Nothing in the spool is rotated to .old, so such a file is the user's backup.
        rotated = _DATED if top == "spool" else _ROTATED
        return any(re.fullmatch(rotated, ending) for ending in endings)

    def is_folder(self, path: str) -> bool:
        top, _, rest = path.partition("/")
        has_the_name = re.fullmatch(_FOLDERS.get(top, ""), rest) if rest else top in _OWN
        whole = os.path.join(self._root, path)
        if not (has_the_name and _is_directory(whole)):
            return False
        # Many words look like a random name. But a submission's folder is closed to others.
        return not (top == "jobs.d" and rest and os.stat(whole).st_mode & 0o077)

    def entries(self, folder: str) -> list[str]:
        return [os.path.join(folder, name) for name in _names(os.path.join(self._root, folder))]

    def delete(self, path: str, *, spare_folder: bool = False) -> None:
        if self.is_own(path):
            storage.remove(os.path.join(self._root, path))
        elif self.is_folder(path):
            for entry in self.entries(path):
                self.delete(entry)
            if not spare_folder:
                _remove_if_empty(os.path.join(self._root, path))

    def others(self, folder: str) -> Iterator[str]:
        for path in self.entries(folder):
            if self.is_own(path):
                continue
            if self.is_folder(path):
                yield from self.others(path)
            else:
                yield path


def _names(folder: StrPath) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _is_directory(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _remove_if_empty(folder: StrPath) -> None:
    try:
        os.rmdir(folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.ENOENT, errno.EBUSY):  # the last: a mount
            raise


def _expected_file(root: StrPath) -> str:
    return os.path.join(root, "run", "expected.json")


def _expected(root: StrPath) -> list[str]:
    with contextlib.suppress(ValueError, KeyError):  # lost in a power cut, so those files stay
        if data := storage.load(_expected_file(root), format=EXPECTED_FORMAT):
            return list(data["paths"])
    return []


def expect(root: StrPath, values: Iterable[str]) -> None:
    """Note the files that the daemons may make. `values` are those of the config's settings."""
    pattern = re.compile(rf"{re.escape(os.fspath(root))}/((lock|log|run|spool)/{_NAME})")
    named = filter(None, map(pattern.fullmatch, values))
    new = {found[1] for found in named if not os.path.lexists(found[0])}
    known = set(_expected(root))
    if new - known:
        storage.save(_expected_file(root), {"paths": sorted(known | new)}, format=EXPECTED_FORMAT)


def delete(root: StrPath, made: Collection[str] = (".",), *, temporary: bool = False) -> None:
    """Delete the pool's own files.

    Of the directories at the top, only those in `made` go, and only if they are empty by then.
    """
    inventory = _Inventory(root, _expected(root))
    made_all = "." in made
    # run/ comes late because it holds the list of the expected files.
    for name in sorted(_names(root), key=lambda name: name == "run"):
        if temporary and name in _SCRATCH:
            storage.remove(os.path.join(root, name))
        elif name not in _LAST:
            inventory.delete(name, spare_folder=not (made_all or name in made))
    for name in _LAST:
        if temporary or name != OWNER_FILE:  # no other pool has that file
            storage.remove(os.path.join(root, name))
    if made_all:
        _remove_if_empty(root)


def left_over(root: StrPath, folder: str = "") -> list[str]:
    """What is not the pool's own in its directory, or in one `folder`, relative to `root`."""
    return list(_Inventory(root).others(folder))


def not_sandboxes(execute_dir: StrPath) -> list[str]:
    """What a daemon would wrongly take with it when it empties this directory."""

    def is_a_starters(folder: StrPath, name: str) -> bool:
        """It cuts the path of a container's socket at 107 bytes, maybe above its sandbox."""
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.lstat(os.path.join(folder, name)).st_mode):
                return True
        return bool(re.fullmatch(_SANDBOX, name))

    def is_a_machines(name: str) -> bool:
        path = os.path.join(execute_dir, name)
        return _is_directory(path) and all(is_a_starters(path, each) for each in _names(path))

    return [
        name
        for name in _names(execute_dir)
        # HTCondor itself spares lost+found.
        if not (is_a_starters(execute_dir, name) or name == "lost+found" or is_a_machines(name))
    ]
