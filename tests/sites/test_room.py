"""A lack of room on this machine says nothing of the site, whichever step it stops."""

import dataclasses
import errno
import json
import os
import subprocess
from pathlib import Path

import pytest

from personalpool import Finding, Rehearsal
from personalpool.sites.rehearse.room import RoomWatch

from support import PATIENCE
from support.commands import POOL
from support.work import write

PASSED = Rehearsal("site", [], [], [], [], [], None)
FAILED = dataclasses.replace(PASSED, findings=[Finding("failed", "It exited with status 1.")])


def quota_of(size, monkeypatch):
    """No quota can be set without privileges, and statvfs would not show one."""

    def allocate(_descriptor, _offset, length):
        if length > size:
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(os, "posix_fallocate", allocate)


@pytest.mark.parametrize(
    ("left", "verdicts"),
    [(0, ["unknown", "unknown"]), (2**20, ["pass", "unknown"]), (2**40, ["pass", "fail"])],
)
def test_what_a_quota_leaves_decides_what_is_known(left, verdicts, monkeypatch):
    quota_of(left, monkeypatch)
    watch = RoomWatch(Path.cwd())
    assert [watch.qualified(each).verdict for each in (PASSED, FAILED)] == verdicts


def test_little_room_does_not_excuse_a_failure_with_another_cause(monkeypatch):
    quota_of(2**20, monkeypatch)
    report = dataclasses.replace(PASSED, findings=[Finding("memory", "It outgrew its slot.")])
    assert RoomWatch(Path.cwd()).qualified(report) == report


@pytest.mark.parametrize(
    ("size", "script", "lines"),
    [
        ("64k", "true", ""),
        ("30m", "true", "transfer_input_files = large"),
        ("30m", "head -c 99M /dev/zero >part 2>&- || { rm part; exit 1; }", ""),
    ],
    ids=["the start", "a transfer", "a silent job that tidies up"],
)
def test_a_full_disk_gives_unknown_and_is_left_empty(size, script, lines):
    Path("small").mkdir()
    with open("large", "wb") as file:
        file.truncate(100 * 2**20)
    mounting = f"mount -t tmpfs -o size={size} none small"
    as_a_user = 'TMPDIR=$PWD/small unshare --map-user=1 --map-group=1 "$@"; ls small >left'
    command = [*POOL, "rehearse", write(script, lines), "--json", "--timeout", str(PATIENCE)]
    printed = subprocess.check_output(
        ["unshare", "-rm", "sh", "-c", f"{mounting} && {as_a_user}", "sh", *command]
    )
    report = json.loads(printed)
    assert report["verdict"] == "unknown"
    assert "TMPDIR" in report["findings"][0]["remedy"]
    assert Path("left").read_text() == ""
