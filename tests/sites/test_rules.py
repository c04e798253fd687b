"""Each rule's own example makes it fire, and its remedy, followed to the letter, cures it."""

import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest

from personalpool import OptionError, check
from personalpool.sites.check.rules import RULES

from support import PATIENCE, write

INSTRUCTION = re.compile(
    r"(Write|Add|Run|Give): (.*)$|(Delete) this line\.$|(Move) it above line (\d+)\.$"
)


def lay_out(files):
    write("job.sh", "#!/bin/sh\n")
    write("data.csv", "1,2\n")
    for name, text in files.items():
        path = Path(re.split(" -> |, of ", name)[0])
        path.parent.mkdir(exist_ok=True)
        if " -> " in name:
            path.symlink_to(name.partition(" -> ")[2])
        elif size := re.search(r", of (\d+) MB", name):
            path.write_bytes(bytes(int(size[1]) * 2**20))
        else:
            text = re.sub(r"<U\+(\w{4})>", lambda code: chr(int(code[1], 16)), text)
            path.write_bytes(text.encode())


def findings_of(rule, cli, options, command="check"):
    """A check lists a note's findings as plain lines."""
    report = cli.json(command, next(iter(rule.example_files)), *options, code=None)
    found = [each for each in report["findings"] + report["warnings"] if each["rule"] == rule.name]
    return found + [line for line in report["unchecked"] if f"[{rule.name}]" in line]


def follow(finding, monkeypatch):
    """Returns the options that the remedy asks for."""
    instruction = INSTRUCTION.search(finding["remedy"])
    assert instruction, finding
    verb, text = instruction[1] or instruction[3] or instruction[4], instruction[2]
    if verb == "Give":
        return shlex.split(text.replace("=PATH", "=."))
    if verb == "Run" and text.startswith("export "):
        monkeypatch.setenv(*text.removeprefix("export ").split("="))
    elif verb == "Run":
        subprocess.run(text, shell=True, check=True)
    else:
        file, index = Path(finding["file"]), (finding["line"] or 0) - 1
        lines = file.read_text().splitlines()
        if verb == "Add":
            queue = (number for number, line in enumerate(lines) if line.startswith("queue"))
            lines.insert(next(queue, len(lines)), text)
        elif verb == "Move":
            lines.insert(int(instruction[5]) - 1, lines.pop(index))
        else:
            lines[index : index + 1] = [text] if verb == "Write" else []
        file.write_text("\n".join([*lines, ""]))
    return []


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_the_example_fires_and_the_remedy_cures_it(rule, cli, monkeypatch):
    lay_out(rule.example_files)
    if rule.severity.value == "note":  # its remedy shows only in a rehearsal
        found = findings_of(rule, cli, [*rule.example_options, "--timeout", PATIENCE], "rehearse")
    else:
        found = findings_of(rule, cli, rule.example_options)
    assert found
    options = follow(found[0], monkeypatch)
    assert findings_of(rule, cli, [*rule.example_options, *options]) == []


# A rule, and lines of a submit file for which its remedy once failed.
HARDER = [
    ("shell-syntax-in-path", "initialdir = ~"),
    ("shell-syntax-in-path", "log = ${HOME}/job.log"),
    ("shell-syntax-in-path", "name = fit\noutput = ${name}.$(name).out"),
    ("environment-without-quotes", "environment = TITLE=two words SEED=2"),
    ("missing-file", "transfer_input_files = data.csv, ata.csv"),
    ("missing-file", "transfer_input_files = e\u0301.csv"),
    ("output-replaces-input", "output = old.out\ninput = old.out"),
    ("invalid-description", 'arguments = "-t "two words" -v"'),
]


@pytest.mark.parametrize(("name", "lines"), HARDER)
def test_the_remedy_leaves_nothing_to_find(name, lines, monkeypatch):
    job = f"executable = job.sh\n{lines}\nqueue\n"
    lay_out({"job.sub": job, "old.out": "", "\u00e9.csv": ""})
    report = check("job.sub").to_json()
    finding = [*report["findings"], *report["warnings"]][0]
    assert finding["rule"] == name
    follow(finding, monkeypatch)
    report = check("job.sub")
    assert report.findings + report.warnings == []


def test_the_manual_has_the_present_rules():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/rules_page.py"))
    assert script["PAGE"].read_text() == script["text"](), "Run scripts/rules_page.py."


def test_the_command_lists_one_rule_on_each_line(cli):
    assert [line.split()[0] for line in cli("check", "--rules").stdout.splitlines()] == list(RULES)


def test_a_rule_is_ignored_everywhere_or_for_one_statement():
    text = "executable = /bin/true\n# pool: ignore unused-macro\n# why\nfoo = 1\nbar = 2\nqueue\n"
    write("job.sub", text)
    assert [each.line for each in check("job.sub").warnings] == [5]
    assert check("job.sub", ignore=["unused-macro"]).warnings == []


def test_an_unknown_rule_is_a_usage_error(cli):
    write("job.sub", "executable = /bin/true\nqueue\n")
    assert (
        "Did you mean wildcard?" in cli("check", "job.sub", "--ignore", "wildcards", code=2).stderr
    )
    with pytest.raises(OptionError, match=r"other\.sub:1: There is no rule 'nope'"):
        check(write("other.sub", "# pool: ignore nope\nqueue\n"))
