"""The program that runs a command in a working copy of the present directory.

`pool debug` puts it in front of a job that shares its submitter's file system.
"""

from __future__ import annotations

import os
import sys

from personalpool.seal import plan as plans
from personalpool.seal import watcher
from personalpool.seal.plan import SealPlan
from personalpool.seal.working_copy import WorkingCopy
from personalpool.slot import hiding
from personalpool.slot.setup import is_within


def main(scratch: str, *argv: str) -> None:
    """The copy is made in `scratch`, which is all that the command can really change."""
    root, cwd = os.path.realpath(scratch), os.getcwd()
    # A test's job keeps its files in a temporary directory, wherever it starts.
    folders = map(os.path.realpath, (cwd, *hiding.PRIVATE))
    private = [folder for folder in folders if folder != "/" and os.path.isdir(folder)]
    systems = (*plans.SYSTEM_DIRECTORIES, os.path.realpath(sys.base_prefix))
    direct = [root, *(folder for folder in systems if not is_within(cwd, folder))]
    plan = SealPlan(
        root, private, direct, stand_ins={}, dags=[], left_out=[], network=True, curl_plugin=""
    )
    plan.save()
    copy = WorkingCopy(plan)
    for folder in (copy.root, copy.brought):
        os.makedirs(folder)
    os.chdir(copy.root + copy.bring_directory(cwd))
    watcher.main(root, *argv)
