"""The manual's examples run as they are written, given what their pages take for granted."""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from personalpool import PersonalPool

from support import PATIENCE, write

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorial-*.md"))
NAMES = """\
import asyncio, subprocess, types, pytest
from personalpool import PersonalPool
description = {"executable": "/bin/true"}
submit = lambda: subprocess.run(["condor_submit", "sweep.sub"], check=True)
my_package = types.SimpleNamespace(submit_analysis=submit)
"""


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def as_a_program(code):
    # The other machine is this one.
    code = code.replace("10.0.0.5", "127.0.0.1")
    code = re.sub(r"\.\.\.  # on lab1: (.*)\(ticket", r"\1(ticket, name='lab1'", code)
    indented = textwrap.indent(code, "    ")
    if "@pytest.fixture" in code:
        name = re.search(r"def (\w+)", code)[1]
        return f"{code}\ndef test_it({name}):\n    assert {name}.status().healthy\n"
    if code.startswith("async"):
        return f"async def main():\n{indented}\nasyncio.run(main())\n"
    if re.search(r"\bpool\.", code) and not re.search(r"as pool:", code):
        return f"with PersonalPool.temporary(cpus=2, memory='8G') as pool:\n{indented}"
    return code


@pytest.mark.parametrize(
    ("language", "code"),
    [
        pytest.param(*block, id=f"{page.stem}-{number}")
        for page in PAGES
        if page not in TUTORIALS
        for number, block in enumerate(blocks(page, "python|bash"), 1)
    ],
)
def test_an_example_runs(language, code, cli, venv_on_path):
    write("fit.py", "print(1)\n")
    write("sweep.sub", "executable = /bin/true\nqueue\n")
    write("diamond.dag", "JOB A sweep.sub\n")
    if language == "bash":
        command = ["bash", "-ec", code]
    else:
        program = NAMES + as_a_program(code)
        tests = ["-m", "pytest", "--basetemp=tmp"] if "def test_" in program else []
        command = [sys.executable, *tests, write("test_example.py", program)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr
    finally:
        cli("down", "--all")


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_does_what_it_says(page, cli, temp_dir, venv_on_path):
    steps = blocks(page, r'bash|text|\w+ title="\S+"')
    for (kind, code), (next_kind, expected) in zip(steps, [*steps[1:], ("", "")], strict=True):
        if "title" in kind:
            Path(kind.split('"')[1]).write_text(code)
        elif kind == "bash":
            done = subprocess.run(
                ["bash", "-ec", f"exec 2>&1; {code}"], capture_output=True, text=True
            )
            lines = re.split(r"\n|\.\.\.", expected) if next_kind == "text" else []
            assert [line for line in lines if line not in done.stdout] == [], done.stdout
            assert bool(done.returncode) == any(
                re.search("1 failed|would fail", it) for it in lines
            ), done.stdout


@pytest.mark.parametrize(
    ("file", "schema"), [("github-actions", "github-workflows"), ("gitlab-ci", "gitlab-ci")]
)
def test_a_workflow_passes_its_services_schema(file, schema):
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}"]
    done = subprocess.run([*command, ROOT / f"examples/ci/{file}.yml"], capture_output=True)
    assert done.returncode == 0, done.stdout


def test_the_readmes_verdict_is_a_real_one(cli):
    [(_, text)] = blocks(ROOT / "README.md", "console")
    command, _, shown = text.partition("\n")
    shutil.copytree(ROOT / "examples/rehearse", ".", dirs_exist_ok=True)
    assert cli(*command.split()[2:], code=1).stdout.startswith(shown.removesuffix("...\n"))


def test_the_profile_of_ones_own_works():
    [(_, text)] = blocks(ROOT / "docs/capture.md", "ini")
    with PersonalPool.temporary(profile=write("mine.conf", text)) as pool:
        job = {"executable": "/bin/true", "request_gpus": 4, "require_gpus": "Capability == 8.6"}
        assert pool.submit(job).wait(PATIENCE)[0].ad["AllowedExecuteDuration"] == 8 * 3600


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]
        assert not anchor or anchor in slugs, f"{path}#{anchor}"
