"""Jobs with one exit status are shown apart if their errors differ."""

import pytest

from personalpool.jobs.explain import error_text
from personalpool.store.output import Output

from support import PATIENCE, write


@pytest.mark.parametrize(
    ("first", "second", "are_alike"),
    [
        (["no data for run 7"], ["no data for run 23"], True),
        (["no file 'a.csv'"], ["\x1b[31mno file 'b.csv'\x1b[0m", ""], True),
        (["cannot open in/a.root"], ["cannot open in/b.root"], True),
        (["quota exceeded"], ["proxy expired"], False),
        (["can't read, won't retry"], ["can't write, won't retry"], False),
        (["Error: no file", "Execution halted"], ["Error: singular", "Execution halted"], False),
    ],
)
def test_errors_are_alike_but_for_their_particulars(first, second, are_alike):
    outputs = (Output("", kept="\n".join([*lines, ""]).encode()) for lines in (first, second))
    keys = {error_text.likeness(error_text.of_lines(each.last_lines(5))) for each in outputs}
    assert (len(keys) == 1) == are_alike


def test_why_and_the_report_group_failures_alike(personal_pool):
    script = '#!/bin/sh\ncase $1 in 1) echo "quota exceeded";; *) echo "no sample $1"; esac >&2\n'
    script = script.replace("quota", "\x1b[1;31mquota\x1b(B\x1b[m")  # as tput colours it
    job = {"executable": write("run.sh", f"{script}exit 1\n"), "arguments": "$(Process)"}
    jobs = personal_pool.submit(job, 3)
    jobs.wait(PATIENCE)
    like = "The others have the like, with other numbers or names."
    told = [(len(each.ids), each.details) for each in jobs.explain()]
    assert told == [(2, ("stderr: no sample 0", like)), (1, ("stderr: quota exceeded",))]
    report = str(jobs.report())
    assert "2 exited with status 1: no sample 0 (or the like" in report
    assert "1 exited with status 1: quota exceeded" in report


@pytest.mark.parametrize(
    "errors",
    [("No module named 'numpy'", "No module named 'torch'"), ("HTTP error 404", "HTTP error 503")],
)
def test_another_name_or_code_is_another_error(errors):
    assert len(set(map(error_text.likeness, errors))) == 2
