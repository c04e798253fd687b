"""Submitting a DAG."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from personalpool.control.handles import Handles
from personalpool.errors import SubmitError
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.tools import NoAnswerError
from personalpool.jobs.explain import dag_log
from personalpool.jobs.handle import Jobs
from personalpool.jobs.submit import repair, rescue, send
from personalpool.store import directory
from personalpool.workfiles import graph
from personalpool.workfiles.dag import DagFile

# By default the schedd starts DAGMan again after any status above 2, so a DAG that ABORT-DAG-ON
# ends with one would run for ever. 3 is DAGMan's own request for a restart, unless it has put
# into its ad that it aborted (DAG_Status 3).
_ON_EXIT_REMOVE = (
    "on_exit_remove = ExitSignal =?= 11"
    " || (ExitCode isnt undefined && (ExitCode != 3 || DAG_Status =?= 3))"
)


def start(
    schedd: Schedd,
    handles: Handles,
    path: str | os.PathLike[str],
    force: bool,
    cwd: Path | None = None,
) -> Jobs:
    file = DagFile.read(Path(path).absolute())
    cwd = cwd or graph.working_directory(file)
    with _alone_with(schedd, file.path), send.new_folder(schedd.layout) as folder:
        repairs = repair.Repairs(folder)
        try:
            runnable = repairs.dag_file(file, cwd)
        except PermissionError as error:
            what = f"The DAG's files need a copy for HTCondor, and {error.filename} cannot be made."
            raise SubmitError(
                what, remedy="Save them as UTF-8 without a byte-order mark."
            ) from None
        name = runnable.relative_to(cwd) if runnable.is_relative_to(cwd) else runnable
        flags = ("-no_submit", "-force" if force else "-update_submit", "-append", _ON_EXIT_REMOVE)
        done = schedd.tools.run("condor_submit_dag", *flags, name, cwd=cwd)
        if done.returncode:
            raise send.refusal(done.stderr or done.stdout)
        description = Path(f"{runnable}.condor.sub")
        rescues = [] if force else rescue.notices(schedd.tools, runnable, file, cwd)
        said = [*repairs.warnings, *rescues, done.stderr]
        log = Path(f"{runnable}.dagman.out")
        return send.send(schedd, handles, description, cwd=cwd, said_before=said, dag_log=log)


@contextlib.contextmanager
def _alone_with(schedd: Schedd, dag: Path) -> Iterator[None]:
    """A second DAGMan on the same files would take the first one's jobs for its own."""
    with directory.editing(schedd.layout):
        try:
            _require_not_queued(schedd, dag)
        except NoAnswerError as error:
            raise send.schedd_away(schedd, error.details or [error.what]) from None
        yield


def _require_not_queued(schedd: Schedd, dag: Path) -> None:
    logs = {os.path.realpath(f"{name}.dagman.out") for name in (dag, repair.copy_of_dag(dag))}
    for ad in schedd.query("JobUniverse == 7", ("ClusterId", "Cmd", "Iwd", "Err", "Arguments")):
        if (its_log := dag_log.path_of(ad)) and os.path.realpath(its_log) in logs:
            cluster, command = ad.integer("ClusterId"), schedd.layout.command
            raise SubmitError(
                f"{dag.name} is already in the queue, as job {cluster}.0.",
                remedy=f"`{command('why')} {cluster}` says how it is doing, and"
                f" `{command('cancel')} {cluster}` removes it.",
            )
