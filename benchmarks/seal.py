"""Rehearsals of destructive work that is composed at random, each in a scratch directory.

It fails if a file outside a rehearsal changes, a loopback server gets a request, or the work does
not run. Every other seed runs without user namespaces. As root, half of them run as an ordinary
user, who must be able to read this Python and HTCondor.
"""

import argparse
import os
import pwd
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from personalpool.install import faketime, find
from personalpool.system import storage

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import destruction
from support.kernels import as_in_docker


def one(seed):
    top = Path(tempfile.mkdtemp())
    os.environ["HOME"] = str(top)
    try:
        return destruction.problems(seed, top, as_in_docker if seed % 2 else list)
    finally:
        storage.remove(top)


def in_a_process(seed, user):
    becomes = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}
    command = [sys.executable, __file__, "--only", str(seed)]
    return subprocess.run(command, cwd="/", **becomes).returncode != 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearsals", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--user", default="bin", help="the ordinary user, for root")
    parser.add_argument("--only", type=int, metavar="SEED", help="as the present user")
    args = parser.parse_args()
    if args.only is not None:
        problems = one(args.only)
        for problem in problems:
            print(f"seed {args.only}: {problem}", flush=True)
        sys.exit(bool(problems))
    os.environ["PERSONALPOOL_RUNTIME"] = str(find.find().root)
    os.environ[faketime.VARIABLE] = str(faketime.find())
    user = pwd.getpwnam(args.user) if os.geteuid() == 0 else None
    seeds = range(args.first, args.first + args.rehearsals)
    with ThreadPoolExecutor(args.at_once) as threads:
        failed = sum(threads.map(in_a_process, seeds, (seed // 2 % 2 and user for seed in seeds)))
    print(f"{len(seeds)} rehearsals, {failed} with a problem")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
