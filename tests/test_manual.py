"""The manual's examples run as they are written, given what their pages take for granted."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

from personalpool import PersonalPool

from support import PATIENCE, write
from support.conda import activated  # noqa: F401

pytestmark = pytest.mark.usefixtures("activated")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorial-*.md"))
RECIPES = ROOT / "docs/recipes.md"
NAMES = """\
import asyncio, subprocess, types, pytest
from personalpool import PersonalPool
description = {"executable": "/bin/true"}
submit = lambda: subprocess.run(["condor_submit", "sweep.sub"], check=True)
my_package = types.SimpleNamespace(submit_analysis=submit)
"""


def blocks(page, languages):
    return blocks_in(page.read_text(), languages)


def blocks_in(text, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def recipes():
    sections = re.split(r"^## ", RECIPES.read_text(), flags=re.MULTILINE)[1:]
    return [pytest.param(text, id=text.partition("\n")[0].replace(" ", "-")) for text in sections]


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
        if page not in (*TUTORIALS, RECIPES)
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
    follow(page.read_text())


@pytest.mark.parametrize("recipe", recipes())
def test_a_recipe_does_what_it_says(recipe, cached_runtimes, temp_dir, venv_on_path, monkeypatch):
    cache = next(path for path in cached_runtimes["25"].root.parents if path.name == "runtimes")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache.parents[1]))
    # With no network, tox's environment gets this one's packages in place of its own.
    packages = f"{ROOT / 'src'}{os.pathsep}{sysconfig.get_path('purelib')}"
    monkeypatch.setenv("TOX_OVERRIDE", f"testenv.deps=;testenv.set_env=PYTHONPATH={packages}")
    monkeypatch.setenv("VIRTUALENV_NO_SEED", "1")
    monkeypatch.setenv("TOX_LIST_DEPENDENCIES", "false")  # under CI it would ask pip for them
    follow(recipe)


def follow(text):
    """Save each block that has a title, run each command, and compare what it prints."""
    steps = blocks_in(text, r'bash|text|\w+ title="\S+"')
    assert "bash" in dict(steps)
    for (kind, code), (next_kind, expected) in zip(steps, [*steps[1:], ("", "")], strict=True):
        if "title" in kind:
            file = Path(kind.split('"')[1])
            file.parent.mkdir(exist_ok=True)
            file.write_text(code)
        elif kind == "bash":
            done = subprocess.run(
                ["bash", "-ec", f"exec 2>&1; {code}"], capture_output=True, text=True
            )
            lines = re.split(r"\n|\.\.\.", expected) if next_kind == "text" else []
            # The bindings of htcondor 24.0 earn a warning at each submission.
            shown = re.sub(r", \d+ warnings?(?= in )", "", done.stdout)
            assert [line for line in lines if line not in shown] == [], done.stdout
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
