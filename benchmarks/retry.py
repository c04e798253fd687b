"""`pool retry` of many jobs that did not succeed: its time, and that of a second call."""

import subprocess
import sys
import tempfile
import time

from personalpool import PersonalPool

# No slot takes them, so the time is that of the retry alone.
JOB = {"executable": "/bin/false", "arguments": "--seed $(Process)", "requirements": "false"}


def timed_retry(pool):
    began = time.perf_counter()
    command = [sys.executable, "-m", "personalpool", "retry", "--dir", pool.local_dir]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main(count=10_000):
    with tempfile.TemporaryDirectory() as directory, PersonalPool.temporary() as pool:
        jobs = pool.submit(JOB | {"initialdir": directory}, count)
        jobs.remove()
        first, second = timed_retry(pool), timed_retry(pool)
        repeated = [job.retry_of for job in jobs.info() if job.retry_of]
    assert len(repeated) == len(set(repeated)) == count
    print(f"{count} jobs were queued again in {first:.1f} s.")
    print(f"A second call found nothing to retry in {second:.1f} s.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
