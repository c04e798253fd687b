"""`pool report`: true figures, text that stays text, and a page that works in a browser."""

import datetime
import io
import os
import re
from pathlib import Path

import pandas
import pytest

from personalpool import DagFailedError, JobHeldError, rehearse

from support import PATIENCE, eventually, write
from support.work import fill
from support.work import write as describe

HOSTILE = "=cmd|</script><img/src=x/onerror=document.title=1>[red]"
TOKEN = "eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJtZSJ9.c2lnbmF0dXJl"


def sweep(pool):
    script = f"""#!/bin/sh
        case $1 in 1) echo "\033[31mValueError:\033[0m {TOKEN}" >&2; exit 1;;
        2) echo "$2" >&2; exit 1; esac
    """
    items = [
        {"n": 0, "word": "a"},
        {"n": 1, "word": "b"},
        {"n": 2, "word": HOSTILE},
        {"n": 1, "word": "c"},
    ]
    job = {
        "executable": write("fit.sh", script),
        "arguments": "$(n) $(word)",
        "environment": "SECRET=hunter2",
    }
    jobs = pool.submit(job, itemdata=items)
    jobs.wait(PATIENCE)
    return jobs


def test_failures_are_grouped_by_cause_with_their_arguments(personal_pool):
    lines = str(sweep(personal_pool).report()).split("\n")
    assert lines[:6] == [
        *("4 jobs: 1 succeeded, 3 failed.", ""),
        *("2 exited with status 1: ValueError: <token>", "  Arguments: 1 b; 1 c"),
        *(f"1 exited with status 1: {HOSTILE}", f"  Arguments: 2 {HOSTILE[:37]}…"),
    ]


def test_memory_is_summed_over_a_jobs_processes_and_is_null_if_it_was_not_measured(personal_pool):
    hold = "select $b, $b, $b, 0.1 until -e q(gate)"
    script = write("two.sh", f"#!/bin/sh\n{fill(60, hold)} & {fill(60, hold)}; wait\n")
    jobs = personal_pool.submit({"executable": script, "request_memory": "1GB"})
    eventually(lambda: (jobs.report().rows[0]["memory_mb"] or 0) >= 115)
    write("gate", "")
    [result] = jobs.wait(PATIENCE)
    [row] = jobs.report().rows
    assert (result.memory_mb, result.disk_mb) == (row["memory_mb"], row["disk_mb"])
    assert (row["memory_mb"], row["requested_memory_mb"]) == (pytest.approx(122, abs=10), 1024)
    assert "request_memory = 256MB" in str(jobs.report())
    [held] = personal_pool.submit({"executable": script, "hold": True}).report().rows
    assert [held[key] for key in ("memory_mb", "disk_mb", "run_seconds", "started_at")] == [
        None
    ] * 4


def test_a_stopped_pool_has_its_ended_and_its_queued_jobs_for_pandas(cli):
    cli("up")
    lines = "arguments = =1+$(Process)\nshould_transfer_files = YES\nrequest_disk = 1GB"
    cli("submit", "--wait", describe("head -c 20M /dev/zero >big; sleep 0.2", lines))
    cli("submit", describe("true", "hold = true\narguments = later"))
    running = cli.json("report")
    cli("down")
    rows = cli.json("report")
    assert [(it["status"], it["arguments"]) for it in rows] == [
        ("completed", "=1+0"),
        ("held", "later"),
    ]
    assert (rows, rows[0]["disk_mb"], rows[0]["requested_disk_mb"]) == (
        running,
        pytest.approx(21, abs=1),
        1024,
    )
    table = pandas.read_csv(io.StringIO(cli("report", "--csv").stdout), dtype={"id": str})
    assert list(table.columns) == list(rows[0])
    assert (list(table.id), list(table.arguments)) == (["1.0", "2.0"], ["'=1+0", "later"])
    assert (table.run_seconds[0] >= 0.2, list(table.run_seconds.isna())) == (True, [False, True])
    assert cli("report").stdout.startswith("2 jobs: 1 succeeded, 1 held.")


def test_the_page_sorts_filters_and_opens_a_job_with_no_network(personal_pool, browser):
    sweep(personal_pool).report().write_html("page.html")
    assert [it for it in ("hunter2", TOKEN) if it in Path("page.html").read_text()] == []
    browser.get(Path("page.html").absolute().as_uri())

    def find(selector):
        return browser.find_elements("css selector", selector)

    def commands():
        return [cell.text.split()[1] for cell in find("#jobs td:nth-child(3)")]

    assert (commands(), len(find("#timeline [data-job]"))) == (["0", "1", "2", "1"], 4)
    for expected in (["0", "1", "1", "2"], ["2", "1", "1", "0"]):
        find("#jobs th button")[2].click()
        assert commands() == expected
    find("#filter")[0].send_keys("onerror")
    [row] = find("#jobs tbody tr")
    row.click()
    assert f"The end of its stderr\n{HOSTILE}" in find("dialog")[0].text
    assert (find("img"), browser.title) == ([], "4 jobs: 1 succeeded, 3 failed.")
    assert browser.get_log("browser") == []


def test_the_page_leads_from_a_cause_or_a_word_to_its_jobs(personal_pool, browser):
    sweep(personal_pool)
    long = {"executable": "/bin/true", "arguments": "--input /data/" + "long/" * 30 + "$(Process)"}
    personal_pool.submit({**long, "hold": True, "+DAGNodeName": '"stage_' + "x" * 40 + '"'}, 2)
    personal_pool.submit({"executable": "/bin/true", "request_cpus": 999})
    personal_pool.jobs().report().write_html("page.html")
    browser.set_window_size(1280, 900)
    browser.get(Path("page.html").absolute().as_uri())

    def find(selector):
        return browser.find_element("css selector", selector)

    def column(number):
        cells = browser.find_elements("css selector", f"#jobs td:nth-child({number})")
        return [cell.text for cell in cells]

    assert find("#origin").text.startswith(f"Made on {datetime.date.today().year}-")
    assert "exited with status 1: ValueError: <token>\nArguments: 1 b; 1 c" in find(".cause").text
    assert "Lower request_cpus, or give the pool more with `pool restart" in find("body").text
    assert column(4)[4:6] == ["true …/0", "true …/1"]
    assert "The job has not started." in find("#gaps").text
    overflow = "return arguments[0].scrollWidth - arguments[0].clientWidth"
    assert browser.execute_script(overflow, find(".scrolls:has(#jobs)")) == 0
    for word, count in (("failed", 3), ("held", 2), ("idle", 1)):
        find("#filter").clear()
        find("#filter").send_keys(word)
        assert column(2) == [word] * count
    find("[data-cause='0']").click()
    assert [text.split()[-1] for text in column(4)] == ["b", "c"]
    find("#filter").send_keys("1 c")
    browser.get("about:blank")
    browser.back()
    assert find("#filter").get_property("value") == "1 c"
    eventually(lambda: find("#count").text == "1 of 7 jobs")


@pytest.mark.personal_pool(clock=20, cpus=2)
def test_a_dags_page_has_each_node_and_the_critical_path(personal_pool):
    describe("sleep $1; exit $2", "arguments = $(t) $(code)")
    os.chmod("job.sh", 0o755)
    nodes = {"a": (0, 0), "quick": (0, 0), "slow": (3, 0), "join": (0, 1), "never": (0, 0)}
    text = "".join(
        f'JOB {it} job.sub\nVARS {it} t="{t}" code="{code}"\n' for it, (t, code) in nodes.items()
    )
    text += "PARENT a CHILD quick slow\nPARENT quick slow CHILD join\nPARENT join CHILD never\n"
    dag = personal_pool.submit_dag(write("a.dag", text))
    with pytest.raises(DagFailedError):
        dag.wait(PATIENCE)
    dag.report().write_html("page.html")
    page = Path("page.html").read_text()
    assert "The critical path is a → slow → join." in page
    assert [page.count(f'<rect class="{it}"') for it in ("failed critical", "blocked ")] == [1, 1]


def test_the_timeline_has_holds_evictions_and_outages(personal_pool):
    jobs = personal_pool.submit({"executable": "/bin/sleep", "arguments": 600})
    jobs.wait_for("running", PATIENCE)
    eventually(lambda: jobs.report().rows[0]["starts"])
    with personal_pool.frozen("negotiator"):
        jobs.evict()
    eventually(lambda: jobs.report().rows[0]["starts"] == 2)
    jobs.hold()
    with pytest.raises(JobHeldError):
        jobs.wait(PATIENCE)
    jobs.report().write_html("page.html")
    page = Path("page.html").read_text()
    marks = ('<rect class="evicted"', '<rect class="held"', "freeze of negotiator", "On hold")
    assert [it for it in marks if it not in page] == []


@pytest.mark.parametrize(
    ("lines", "words"), [("", "exited with status 3"), ("input = gone", "gone does not exist")]
)
def test_a_rehearsal_writes_the_page_with_its_findings(lines, words):
    rehearse(describe("exit 3", lines), report="page.html")
    assert "<h1>job.sub would fail at site.</h1>" in Path("page.html").read_text()
    assert words in Path("page.html").read_text()


def test_a_sample_lowers_no_request_in_the_terminal_or_on_the_page(cli):
    write("job.sub", "executable = /bin/true\nrequest_memory = 2GB\nqueue 3\n")
    said = cli("rehearse", "job.sub", "--sample", "1", "--report", "page.html").stdout
    [line] = [line for line in said.split("\n") if "memory: used" in line]
    assert line.endswith("requested 2 GiB. Keep that request.")
    assert line in Path("page.html").read_text()
    assert "Suggested" not in said + Path("page.html").read_text()


def test_the_page_masks_secrets_wherever_they_appear(new_pool):
    pool = new_pool(job_env={"SITE_KEY": "fromThePool"}).start()
    script = '#!/bin/sh\necho "$2 $DB_PASS $SITE_KEY $COLOUR" | tee /dev/stderr; exit 1\n'
    job = {
        "executable": write("leak.sh", script),
        "arguments": ["--password", "open <sesame>", "https://me:inTheUrl@host/x"],
        "environment": "\"DB_PASS='swordfish pie' COLOUR=purple\"",
        "output": "out",
        "error": "err",
    }
    pool.submit(job).wait(PATIENCE)
    pool.submit({**job, "hold": True}).hold("swordfish pie is off")
    pool.stop().jobs().report().write_html("page.html")
    page = Path("page.html").read_text()
    assert [it for it in ("sesame", "swordfish", "inTheUrl", "fromThePool") if it in page] == []
    assert "&lt;secret&gt; &lt;secret&gt; &lt;secret&gt; purple" in page


def test_the_page_masks_a_rehearsals_findings():
    rehearse(describe("true", "input = in --token swordfish"), report="page.html")
    page = Path("page.html").read_text()
    assert ("--token &lt;secret&gt;" in page, "swordfish" in page) == (True, False)


def test_a_node_has_the_colour_that_its_post_script_gave_it(personal_pool):
    write("good.sub", "executable = /bin/true\nqueue\n")
    write("bad.sub", "executable = /bin/false\nqueue\n")
    nodes = "JOB saved bad.sub\nSCRIPT POST saved /bin/true\n"
    nodes += "JOB spoilt good.sub\nSCRIPT POST spoilt /bin/false\n"
    jobs = personal_pool.submit_dag(write("post.dag", nodes))
    with pytest.raises(DagFailedError):
        jobs.wait(PATIENCE)
    jobs.report().write_html("page.html")
    boxes = re.findall(r'<rect class="(\w+) .*\n *<text .*>(\w+)<', Path("page.html").read_text())
    assert sorted(boxes) == [("failed", "spoilt"), ("succeeded", "saved")]


def test_a_failed_command_names_its_page(cli):
    describe("exit 3")
    script = "condor_submit job.sub; exit 1"
    assert (
        "A page of the jobs: page.html"
        in cli("exec", "--temp", "--report", "page.html", "--", "sh", "-c", script, code=1).stderr
    )
    assert "<h1>1 job:" in Path("page.html").read_text()


def test_a_job_of_a_killed_pool_does_not_run_on(new_pool):
    pool = new_pool().start()
    pool.submit({"executable": "/bin/sh", "arguments": ["-c", "sleep 600"]}).wait_for("running")
    [row] = pool.kill().jobs().report().rows
    assert (row["status"], row["run_seconds"], row["arguments"]) == ("idle", None, "-c 'sleep 600'")


def test_a_job_counts_by_its_latest_try_and_a_suggestion_covers_every_try(personal_pool):
    first_try = f"touch {Path('tried').absolute()}; {fill(120, 'sleep 1')}; exit 1"
    script = write("fit.sh", f"#!/bin/sh\n[ -e tried ] || {{ {first_try}; }}\nsleep 0.5\n")
    jobs = personal_pool.submit({"executable": script, "request_memory": "1GB"})
    jobs.wait(PATIENCE)
    assert "Do not lower the requests of fit.sh yet" in str(jobs.report())
    jobs.retry().wait(PATIENCE)
    report = jobs.report()
    assert [row["retry_of"] for row in report.rows] == [None, report.rows[0]["id"]]
    assert str(report).startswith("1 job: 1 succeeded. 1 earlier try was repeated.")
    assert "exited with status 1" not in str(report)
    assert "Suggested for fit.sh: request_memory = 256MB" in str(report)


def test_a_retry_is_no_eviction_and_unmade_jobs_are_counted(personal_pool):
    retried = personal_pool.submit({"executable": "/bin/false", "max_retries": 1})
    retried.wait(PATIENCE)
    retried.report().write_html("page.html")
    assert Path("page.html").read_text().count('<rect class="failed"') == 2
    factory = personal_pool.submit(
        {"executable": "/bin/true", "max_idle": 2, "request_cpus": 999}, 50
    )
    eventually(lambda: "2 idle. A factory has yet to make 48 more." in str(factory.report()))
