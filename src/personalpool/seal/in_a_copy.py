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
from personalpool.slot.setup import is_within


def main(scratch: str, *argv: str) -> None:
    """The copy is made in `scratch`, which is all that the command can really change."""
    root, cwd = os.path.realpath(scratch), os.getcwd()
    private = [] if cwd == "/" else [cwd]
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
