"""From a command and its arguments to its job's result."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import urllib.parse
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from personalpool.control.handles import Handles
from personalpool.control.snapshot import observe
from personalpool.errors import (
    CommandNotFoundError,
    JobFailedError,
    JobTimeoutError,
    OptionError,
    PoolError,
    PoolTimeoutError,
)
from personalpool.htcondor.ids import Selection
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.tools import NoAnswerError
from personalpool.jobs import job_secrets, removal
from personalpool.jobs.handle import Jobs
from personalpool.jobs.output import STREAMS, end_of
from personalpool.jobs.result import JobResult, with_outputs
from personalpool.jobs.run import launcher, relay, sandbox
from personalpool.jobs.submit import description, send
from personalpool.jobs.submit.repair import Repairs
from personalpool.keeper import environments
from personalpool.spec import units
from personalpool.spec.pool_spec import StrPath
from personalpool.store.layout import Layout
from personalpool.store.output import Output
from personalpool.system import storage
from personalpool.system.waiting import Deadline

_REMOVE_SECONDS = 30
_KEPT_LINES = 5
_LONGEST_RECORD = 2**15  # characters of a command that its ad holds
_MOST_REACHABLE = 100  # input files that are listed one by one, rather than by directory


class Command(NamedTuple):
    args: list[str]
    cwd: Path
    env: dict[str, str] | None
    requests: dict[str, int]
    inputs: list[StrPath] | None
    timeout: float | None

    @classmethod
    def parse(
        cls,
        args: Sequence[Any] | StrPath,
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, Any] | None = None,
        cpus: int | str | None = None,
        memory: units.Size | None = None,
        gpus: int | str | None = None,
        inputs: Iterable[StrPath] | StrPath | None = None,
        timeout: units.Duration | None = None,
    ) -> Command:
        words = [args] if isinstance(args, (str, bytes, os.PathLike)) else list(args)
        if not words or not _text(words[0]):
            raise OptionError(
                "There is no command to run.", remedy='Give one, like ["echo", "hi"].'
            )
        if not os.path.isdir(cwd or "."):
            raise OptionError(f"cwd: {cwd} is not a directory.", remedy="Check the path.")
        variables = None if env is None else {_text(k): _text(v) for k, v in env.items()}
        if bad := [name for name in variables or () if not name or "=" in name]:
            raise OptionError(f"env: {bad[0]!r} is not a variable's name.", remedy="Rename it.")
        requests = {
            "request_cpus": None if cpus is None else units.count(cpus, "cpus", 1),
            "request_memory": None if memory is None else units.size_mib(memory),
            "request_gpus": None if gpus is None else units.count(gpus, "gpus"),
        }
        if isinstance(inputs, (str, os.PathLike)):
            inputs = [inputs]
        return cls(
            [_text(word) for word in words],
            Path(os.path.abspath(cwd or ".")),
            variables,
            {key: amount for key, amount in requests.items() if amount},
            None if inputs is None else list(inputs),
            units.time_limit(timeout),
        )


def _text(value: object) -> str:
    text = os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)
    if "\0" in text:
        raise OptionError(f"{text!r} has a NUL, which no program can get.", remedy="Remove it.")
    return text


def start(schedd: Schedd, handles: Handles, command: Command) -> Jobs:
    """Submit the command, and leave it to run. Its output stays in the pool's directory."""
    folder, file, _ = prepare(schedd.layout, command, live=False)
    try:
        return send.send(schedd, handles, file, cwd=folder)
    except BaseException:
        _remove(schedd, handles, folder)
        raise


def prepare(layout: Layout, command: Command, live: bool) -> tuple[Path, Path, sandbox.Inputs]:
    with send.new_folder(layout) as folder:
        inputs = sandbox.link_inputs(command.inputs or (), command.cwd, folder / "in" / relay.WORK)
        script = launcher.write(folder, command.args, command.cwd, command.env, inputs, live=live)
        logs = Path(environments.logs_dir(str(layout.root)))
        logs.mkdir(0o700, exist_ok=True)
        commands = _describe(command, script, live=live) | {"log": f"../{logs.name}/{folder.name}"}
        file = description.write(description.read(commands, None, None), folder, Repairs(folder))
    return folder, file, inputs


def run(
    schedd: Schedd,
    handles: Handles,
    command: Command,
    *,
    check: bool = False,
    show: Callable[[str, bytes], object] | None = None,
) -> JobResult:
    """`show` gets the output as it comes. However this ends, the job has left the queue."""
    deadline = Deadline(command.timeout)
    folder, file, inputs = prepare(schedd.layout, command, live=bool(show))
    outputs = {name: handles.outputs.at(folder / name) for name in STREAMS}
    shown = dict.fromkeys(STREAMS, 0)

    def show_more(progress: object) -> None:
        for name in STREAMS:
            shown[name] = _show_more(folder, name, shown[name], show)

    try:
        jobs = send.send(schedd, handles, file, cwd=folder, deadline=deadline)
        left = None if command.timeout is None else deadline.left
        [result] = jobs.wait(left, on_progress=show_more if show else None)
    except BaseException as error:
        removed = _remove(schedd, handles, folder)
        timed_out = isinstance(error, NoAnswerError) and deadline.passed
        if isinstance(error, PoolError) and (timed_out or isinstance(error, PoolTimeoutError)):
            raise _timed_out(command, error, outputs, removed) from None
        raise
    handles.outputs.keep_all(folder)
    sandbox.collect(folder, command.cwd, inputs)
    _clear(schedd.layout, folder, keep_ends=not result.succeeded)
    if result.started_at is None and not result.removed:  # the pool keeps no history
        result = with_outputs(result, tuple(outputs.values()))

    if result.exit_code == 127 and "".join(outputs["stderr"].last_lines(1)).endswith(
        launcher.NOT_FOUND
    ):
        hint = " Give the arguments as a list." if " " in command.args[0] else ""
        what = f"There is no command {command.args[0]!r} where the job ran."
        raise CommandNotFoundError(what, remedy=f"Check its name, and PATH.{hint}")
    try:
        if check:
            result.check_returncode()
    except JobFailedError as error:
        error.cmd = command.args
        raise
    return result


def _remove(earlier: Schedd, handles: Handles, folder: Path) -> bool:
    """By name, because an interrupt may have come before the job's number was known."""
    with contextlib.suppress(PoolError):
        snapshot = observe(layout := earlier.layout)
        if (schedd := snapshot.running_now(earlier)).is_working:
            ads = schedd.query(f'PersonalPoolRun =?= "{folder.name}"', ["ClusterId"])
            mine = Selection(frozenset(ad.integer("ClusterId") for ad in ads))
            removal.remove(schedd, snapshot.daemons.startds, mine, Deadline(_REMOVE_SECONDS))
            handles.outputs.keep_all(folder)
            _clear(layout, folder, keep_ends=True)
            return True
    return False


def _clear(layout: Layout, folder: Path, *, keep_ends: bool) -> None:
    """With `keep_ends`, the last lines of its output stay, for explanations."""
    environments.delete(str(layout.root), folder.name)
    with contextlib.suppress(OSError):
        for path in (folder / name for name in STREAMS if keep_ends):
            if lines := Output(str(path)).last_lines(_KEPT_LINES):
                # A report in another process could not know this one's secrets.
                storage.replace(end_of(path), job_secrets.learn([], "").mask("\n".join(lines)))
        storage.remove(folder)


def _describe(command: Command, script: Path, *, live: bool) -> dict[str, object]:
    folder = script.parent
    summary = re.sub(r"[^ -~]|[$\\\"]", "?", shlex.join(command.args))[:200]  # as condor_q shows it
    return {
        "executable": script.name,
        "output": "stdout.live" if live else None,
        "error": "stderr.live" if live else None,
        "stream_output": live,
        "stream_error": live,
        "should_transfer_files": "IF_NEEDED" if command.inputs is None else "YES",
        "transfer_input_files": [f"in/{relay.WORK}", launcher.RELAY, environments.GIVEN],
        "transfer_output_files": [relay.WORK, relay.SPECIALS, *STREAMS],
        "job_max_vacate_time": 1,
        "MY.JobDescription": f'"{summary}"',
        "MY.PersonalPoolRun": f'"{folder.name}"',
        "MY.PersonalPoolCommand": f'"{_record(command)}"',
        **command.requests,
    } | ({"MY.LimitDirectoryAccess": _reachable(folder)} if live else {})


def _record(command: Command) -> str:
    """What `pool debug` needs once the job's folder is gone."""
    inputs = [os.fspath(path) for path in command.inputs or ()]
    text = json.dumps({"args": command.args, "cwd": str(command.cwd), "inputs": inputs})
    encoded = urllib.parse.quote(text)
    return encoded if len(encoded) <= _LONGEST_RECORD else ""


def _reachable(folder: Path) -> str:
    """The job's own files. The shadow of a job that streams would serve a worker any other too."""
    inputs = (path for path in (folder / "in").rglob("*") if path.is_symlink())
    paths = [f"{folder.resolve()}/", *(str(path.resolve()) for path in inputs)]
    if len(paths) > _MOST_REACHABLE:
        paths[1:] = {os.path.join(os.path.dirname(path), "") for path in paths[1:]}
    # Each is a prefix, which ends where the list has no way to write the rest.
    return (
        '"' + ",".join(re.split(r'[,"\\$*\x00-\x1f\udc80-\udcff]', p)[0] + "*" for p in paths) + '"'
    )


def _show_more(folder: Path, name: str, position: int, show: Any) -> int:
    copies = filter(Path.exists, (folder / name, folder / f"{name}.live"))
    longest = max(copies, key=os.path.getsize, default=folder / name)
    if not longest.exists():
        return position
    with longest.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        position = file.seek(position if position <= size else 0)  # a rerun starts the file again
        while position < size and (chunk := file.read(2**16)):
            show(name, chunk)
            position += len(chunk)
    return position


def _timed_out(
    command: Command, cause: PoolError, outputs: dict[str, Output], removed: bool
) -> JobTimeoutError:
    fate = "so its job was removed" if removed else "and the schedd could not be told to remove it"
    error = JobTimeoutError(
        f"{command.args[0]} had not ended after {command.timeout:g} s, {fate}.",
        cause.details or [cause.what],
        cause.remedy.replace(", or remove them", ""),
    )
    error.cmd, error.timeout = command.args, command.timeout or 0
    error.output, error.stderr = ("\n".join(outputs[name].last_lines(50)) for name in STREAMS)  # type: ignore[assignment]
    return error
