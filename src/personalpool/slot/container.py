"""Stands between the starter and Apptainer: a job runs in its image, or learns why it cannot."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys

from personalpool.slot.job import (
    VISIT,
    CannotStartError,
    MissingDependencyError,
    StandInError,
    StartingJob,
)
from personalpool.slot.setup import Setup, is_within, no_stand_in

INSTALL = "Install Apptainer (conda-forge and Debian have it), and restart the pool."
FAILED = 255  # Apptainer's own status
_TEST_SECONDS = 15
_PULLED = ("docker://", "oras://", "library://", "shub://")


def prepare(job: StartingJob, setup: Setup, hidden: list[str], temp: str | None = None) -> None:
    """Turn the starter's command for Apptainer into one that works on this machine."""
    if not (setup.apptainer and os.path.exists(setup.apptainer)):
        raise MissingDependencyError(
            f"The job names a container image, and no Apptainer was found. {INSTALL}"
        )
    # Apptainer finds unsquashfs by PATH. The job's own comes to it as APPTAINERENV_PATH.
    job.env["PATH"] = f"{os.path.dirname(setup.apptainer)}:/usr/bin:/usr/sbin:/bin:/sbin"
    if temp:
        job.env["APPTAINER_TMPDIR"] = job.env["APPTAINER_CACHEDIR"] = temp
    job.env.setdefault("APPTAINER_CONFIGDIR", os.path.join(setup.root, "run", "apptainer"))
    place = _place_of_the_image(job)
    named = job.argv[place]
    image = job.argv[place] = _local_image(named, job, setup, hidden)
    _test_apptainer(setup, job.env)
    if not os.path.isdir(image) and not os.access("/dev/fuse", os.R_OK | os.W_OK):
        job.argv.insert(place, "--unsquash")
    for path, local in setup.mounts.items():
        if path != named.rstrip("/"):
            job.argv[place:place] = ["--mount", _bind(local, path)]
    job.argv[0] = setup.apptainer


def _bind(source: str, destination: str) -> str:
    """A row of CSV. Unlike -B, it can have a path with a comma, or a colon as in `rocky:8`."""
    fields = ("type=bind", f"source={source}", f"destination={destination}")
    return ",".join('"' + field.replace('"', '""') + '"' for field in fields)


def _place_of_the_image(job: StartingJob) -> int:
    last_flag = next(n for n, word in enumerate(job.argv) if word in ("-C", "--cleanenv"))
    name = job.text("SingularityImage") or job.text("ContainerImage")
    later = range(last_flag + 1, len(job.argv))  # SINGULARITY_EXTRA_ARGUMENTS may come between
    return next((n for n in later if job.argv[n].endswith(name)), last_flag + 1)


def _local_image(image: str, job: StartingJob, setup: Setup, hidden: list[str]) -> str:
    if stand_in := setup.stand_in_for(image):
        if not os.path.exists(stand_in):
            raise StandInError(f"The stand-in for the image {image} is missing: {stand_in}.")
        return stand_in
    if image.startswith(_PULLED):
        return image
    if re.match(r"\w+://", image) or (image.startswith("/cvmfs/") and not os.path.exists(image)):
        raise StandInError(f"The image {no_stand_in(image)}")
    path = os.path.abspath(image)
    is_callers = not is_within(path, job.scratch) and any(
        is_within(path, folder) for folder in hidden
    )
    if os.path.isabs(image) and not (os.path.exists(path) or is_within(path, job.scratch)):
        raise StandInError(f"The image {no_stand_in(image)}")
    if is_callers or not os.path.exists(path):
        raise CannotStartError(
            f"The image {image} is not on the machine that runs the job."
            " Name it with container_image, which transfers it."
        )
    return image


def _test_apptainer(setup: Setup, env: dict[str, str]) -> None:
    """Run HTCondor's smallest image, since a job's own may rightly take any time."""
    sandbox = os.path.join(setup.libexec, "singularity_test_sandbox")
    arguments = (
        ["exec", "--contain", sandbox, "/exit_37"] if os.path.isdir(sandbox) else ["version"]
    )
    with subprocess.Popen(
        [setup.apptainer, "-s", *arguments],
        env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as test:  # fmt: skip
        try:
            output = test.communicate(timeout=_TEST_SECONDS)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(test.pid, signal.SIGKILL)
            raise MissingDependencyError(
                f"Apptainer hangs: {setup.apptainer} ran no test image in {_TEST_SECONDS} s."
                " Put a working one first on PATH, and restart the pool."
            ) from None
    if test.returncode not in (0, 37):
        raise MissingDependencyError(
            f"{setup.apptainer} cannot run containers here: {' '.join(output.split())[-300:]}"
            " It needs user namespaces, or a setuid installation."
        )


def main(root: str, *argv: str) -> None:
    job = StartingJob(["apptainer", *argv])
    try:
        if job.text(VISIT):
            from personalpool.slot import visit

            visit.connect(job)
        prepare(job, Setup.load(root), [])
        job.execute()
    except (CannotStartError, OSError) as error:
        if job.streams:
            os.dup2(job.streams[2], 2)
        print(error, file=sys.stderr)
        sys.exit(FAILED)
