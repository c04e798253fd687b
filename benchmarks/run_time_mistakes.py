"""Mistakes that show only when a job runs, to be planted in other people's programs.

A mistake is an action that the program takes before its own work, and the files that the user has.
`@` stands for the mistake's target, and `~` for the home directory.
"""

# ruff: noqa: E501
import dataclasses
import re
from pathlib import Path

SERVER = ("192.0.2.1", 8080)  # An address that is reserved for examples.
LANGUAGES = ("shell", "python", "r", "c")
C_HEADERS = ("stdio.h", "stdlib.h", "string.h", "unistd.h", "arpa/inet.h")

# For a mistake without a message, the program first throws its standard error away.
MUTE = {
    "shell": "exec 2>/dev/null",
    "python": "os.dup2(os.open(os.devnull, os.O_WRONLY), 2)",
    "r": 'sink(file("/dev/null", "w", raw = TRUE), type = "message")',
    "c": 'freopen("/dev/null", "w", stderr);',
}
NOTHING = dict.fromkeys(LANGUAGES, "")
READ = {
    "shell": 'cat "@" >/dev/null || exit 1',
    "python": 'open("@").read()',
    "r": 'invisible(readLines("@"))',
    "c": 'if (!fopen("@", "r")) { perror("@"); return 1; }',
}
READ_IF_PRESENT = {
    "shell": 'if [ -r "@" ]; then rate=$(cat "@"); else echo "Using defaults" >&2; fi',
    "python": 'import configparser; configparser.ConfigParser().read("@") or print("Using defaults", file=sys.stderr)',
    "r": 'if (file.exists("@")) rate <- readLines("@") else message("Using defaults")',
    "c": 'if (!fopen("@", "r")) fputs("Using defaults\\n", stderr);',
}
LIST = {
    "shell": 'for f in @/*.csv; do cat "$f" >/dev/null; done',
    "python": 'import glob; print(len(glob.glob("@/*.csv")), "tables", file=sys.stderr)',
    "r": 'message(length(list.files("@")), " tables")',
}
WRITE = {
    "shell": 'echo 42 > "@" || exit 1',
    "python": 'with open("@", "w") as planted: planted.write("42")',
    "r": 'writeLines("42", "@")',
    "c": 'FILE *planted = fopen("@", "w"); if (!planted) { perror("@"); return 1; } fputs("42", planted); fclose(planted);',
}
MAKE_DIRECTORY = {
    "shell": "mkdir fits",
    "python": 'os.mkdir("fits")',
    "r": 'dir.create("fits")',
    "c": 'system("mkdir fits");',
}
RUN = {
    "shell": "@ || exit 1",
    "python": 'subprocess.run(["@"], check=True)',
    "r": 'stopifnot(system2("@") == 0)',
    "c": 'if (system("@")) return 1;',
}
RUN_UNCHECKED = {"shell": "@", "python": 'os.system("@")'}
START = {"shell": "@ &", "python": 'subprocess.Popen(["@"])', "r": 'system2("@", wait = FALSE)'}
IMPORT = {"python": "import @", "r": "library(@)"}
SOURCE = {"shell": ". ./@ || exit 1", "r": 'source("@")'}
CALL_LIBRARY = {"c": "int lab_rate(void); lab_rate();"}
SEGFAULT = {"python": "import ctypes; ctypes.string_at(0)", "c": "*(volatile int *)0 = 1;"}
USE_MEMORY = {
    "python": 'import time; planted = b"x" * 400_000_000; time.sleep(1)',
    "r": "planted <- rep(1.5, 5e7); Sys.sleep(1)",
    "c": "memset(malloc(400000000), 1, 400000000); sleep(1);",
}
USE_DISK = {
    "shell": "head -c 80000000 /dev/zero > scratch.bin; sleep 2; rm scratch.bin",
    "python": 'with open("scratch.bin", "wb") as planted: planted.write(bytes(80_000_000))',
}
CONNECT = {
    "shell": "bash -c ': </dev/tcp/@/8080' || exit 1",
    "python": 'import socket; socket.create_connection(("@", 8080), 5)',
    "r": 'close(socketConnection("@", 8080, timeout = 5))',
    "c": 'struct sockaddr_in to = {AF_INET, htons(8080), {inet_addr("@")}}; if (connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&to, sizeof to)) { perror("connect"); return 1; }',
}

MAKE_FILE = 'mkdir -p "$(dirname "@")"; echo "[fit]" > "@"'
MAKE_SCRIPT = 'mkdir -p "$(dirname "{0}")"; printf \'{1}\\n\' > "{0}"; chmod +x "{0}"'
MAKE_LIBRARY = 'mkdir -p ~/lib; echo "int lab_rate(void) { return 1; }" | cc -shared -fPIC -xc - -o ~/lib/liblabrate.so'
MAKE_VENV = '/usr/bin/python3 -m venv --without-pip ~/env; touch "$(echo ~/env/lib/*/site-packages)/labtools.py"'
NOT_SENT = ("input", "path", "host-file")
SOFTWARE = ("executable", "path", "host-file", "site-file", "input", "container")
LOST = ("output", "write", "host-file", "path")


@dataclasses.dataclass(frozen=True)
class Mistake:
    name: str
    action: dict[str, str]
    target: str
    kinds: tuple[str, ...]  # The kinds of finding that are right.
    prepare: str = ""  # A shell script that makes the user's files.
    send: str = ""  # What to add to transfer_input_files.
    submit: str = ""  # Lines to add to the submit file.
    cause: str | None = None  # A pattern for the cause. By default, the target's last component.
    link: str = ""  # Options for the C compiler.
    is_lack: bool = False  # Whether it is right to say that the work may still run at the site.
    can_mute: bool = True
    allows_image: bool = True
    drops_input: bool = False
    first_line: str = ""


def only(action, *languages):
    return {language: action[language] for language in languages}


def script(path, text="#!/bin/sh\\necho 1"):
    return MAKE_SCRIPT.format(path, text)


# fmt: off
MISTAKES = [
    Mistake("own-input-not-sent", only(NOTHING, "shell", "python"), "", NOT_SENT, drops_input=True),
    Mistake("second-input-not-sent", READ, "calibration.csv", NOT_SENT, MAKE_FILE),
    Mistake("settings-not-sent", READ_IF_PRESENT, "settings.ini", NOT_SENT, MAKE_FILE),
    Mistake("settings-in-home", only(READ_IF_PRESENT, "python", "c"), "~/.labrc", NOT_SENT, MAKE_FILE),
    Mistake("directory-not-sent", LIST, "tables", NOT_SENT, "mkdir tables; echo 1 > tables/a.csv"),
    Mistake("index-not-sent", only(READ, "shell", "c"), "genome.fa.fai", NOT_SENT, "echo A > genome.fa; " + MAKE_FILE, send="genome.fa"),
    Mistake("absolute-path-into-home", READ, "~/data/reference.csv", NOT_SENT, MAKE_FILE),
    Mistake("absolute-path-of-sent-file", only(READ, "python", "r"), "~/data/weights.csv", NOT_SENT, MAKE_FILE, send="@"),
    Mistake("path-flattened", READ, "inputs/samples.csv", NOT_SENT, MAKE_FILE, send="@"),
    Mistake("trailing-slash", only(READ, "shell", "r"), "inputs/model.csv", NOT_SENT, MAKE_FILE, send="inputs/"),
    Mistake("parent-directory", only(READ, "python", "c"), "../common.csv", NOT_SENT, MAKE_FILE),
    Mistake("module-not-sent", only(IMPORT, "python"), "helpers", NOT_SENT, "touch helpers.py"),
    Mistake("own-package-not-sent", only(IMPORT, "python"), "labkit", NOT_SENT, "mkdir labkit; touch labkit/__init__.py"),
    Mistake("sourced-script-not-sent", SOURCE, "functions.inc", NOT_SENT, "echo rate=1 > @"),
    Mistake("helper-program-not-sent", RUN, "./convert.sh", (*NOT_SENT, "executable"), script("@")),
    Mistake("program-in-home", only(RUN, "shell", "python"), "~/bin/labfit", SOFTWARE, script("@")),
    Mistake("program-not-installed", RUN, "seqalign", SOFTWARE, is_lack=True),
    Mistake("helper-not-executable", only(RUN, "shell", "python"), "./tidy.sh", ("executable", "input"), script("@") + "; chmod -x @", send="tidy.sh"),
    Mistake("helper-with-crlf", only(RUN, "shell", "python"), "./clean.sh", ("executable", "input"), script("@", "#!/bin/sh\\r\\necho 1\\r"), send="clean.sh"),
    Mistake("package-not-installed", IMPORT, "labstats", SOFTWARE, is_lack=True),
    Mistake("package-in-home", only(IMPORT, "python"), "labplot", SOFTWARE, 'site=$(/usr/bin/python3 -m site --user-site); mkdir -p "$site"; touch "$site/labplot.py"', allows_image=False),
    Mistake("venv-interpreter-sent-alone", only(IMPORT, "python"), "labtools", SOFTWARE, MAKE_VENV, send="PROGRAM", submit="executable = ~/env/bin/python\narguments = PROGRAM ARGUMENTS", cause="labtools|/env", allows_image=False),
    Mistake("venv-in-first-line", only(NOTHING, "python"), "env/bin/python", SOFTWARE, MAKE_VENV, first_line="#!~/env/bin/python", cause="@", can_mute=False, allows_image=False),
    Mistake("venv-activated-in-home", {"shell": ". @ || exit 1"}, "~/env/bin/activate", SOFTWARE, MAKE_VENV),
    Mistake("library-in-home", CALL_LIBRARY, "liblabrate.so", SOFTWARE, MAKE_LIBRARY, link="-L ~/lib -llabrate -Wl,-rpath,~/lib", can_mute=False),
    Mistake("library-not-installed", CALL_LIBRARY, "liblabrate.so", SOFTWARE, MAKE_LIBRARY, link="-L ~/lib -llabrate", can_mute=False, is_lack=True),
    Mistake("library-sent-but-not-found", CALL_LIBRARY, "liblabrate.so", SOFTWARE, MAKE_LIBRARY, send="~/lib/@", link="-L ~/lib -llabrate", can_mute=False),
    Mistake("glibc-too-new", only(NOTHING, "c"), "", ("executable", "requirements"), submit='requirements = (OSGVO_OS_STRING == "RHEL 8")', cause="(?i)glibc", can_mute=False),
    Mistake("no-path", {"python": 'os.environ["PATH"] += ":bin"', "c": 'if (!getenv("PATH")) { fputs("No PATH\\n", stderr); return 1; }'}, "PATH", (*SOFTWARE, "failed"), allows_image=False),
    Mistake("output-in-subdirectory", {language: f"{MAKE_DIRECTORY[language]}\n{WRITE[language]}" for language in LANGUAGES}, "fits/best.csv", ("output",), cause="fits", can_mute=False),
    Mistake("output-in-tmp", WRITE, "/tmp/posterior.csv", LOST, can_mute=False),
    Mistake("output-into-home", WRITE, "~/results/summary.csv", LOST, "mkdir ~/results", cause="results"),
    Mistake("output-directory-not-made", only(WRITE, "shell", "python", "r"), "plots/trace.csv", (*LOST, "input"), "mkdir plots", cause="plots"),
    Mistake("output-under-another-name", only(WRITE, "shell", "r", "c"), "fit_0.csv", ("output",), submit="transfer_output_files = fit.csv", cause=r"fit(_0)?\.csv", can_mute=False),
    Mistake("input-overwritten", WRITE, "counts.csv", ("output", "input", "write"), MAKE_FILE, send="@", can_mute=False),
    Mistake("work-in-background", START, "./slow.sh", ("background",), script("@", "#!/bin/sh\\nsleep 30\\necho 1 > late.csv"), send="slow.sh", can_mute=False),
    Mistake("hidden-crash", RUN_UNCHECKED, "./solver", ("crash",), 'echo "int main() { return *(volatile int *)0; }" | cc -xc - -o solver', send="solver"),
    Mistake("segfault", SEGFAULT, "", ("crash", "failed"), cause="signal 11|SIGSEGV|(?i:segmentation)", can_mute=False),
    Mistake("memory", USE_MEMORY, "", ("memory",), submit="request_memory = 128MB", can_mute=False),
    Mistake("disk", USE_DISK, "", ("disk",), submit="request_disk = 20MB", can_mute=False),
    Mistake("network", CONNECT, SERVER[0], ("network",), is_lack=True),
]
# fmt: on


@dataclasses.dataclass(frozen=True)
class Planting:
    """One mistake in one language. A `place` is the `plant` field of a work."""

    mistake: Mistake
    language: str
    is_muted: bool

    @property
    def variant(self):
        return "muted" if self.is_muted else "plain"

    @property
    def name(self):
        return f"{self.mistake.name}/{self.language}/{self.variant}"

    def suits(self, work):
        mistake, place = self.mistake, work.plant
        # A program that a wrapper starts is not the job's executable.
        needs_executable = mistake.first_line or "PROGRAM" in mistake.submit
        return (
            place["language"] == self.language
            and ("input" in place or not mistake.drops_input)
            and (mistake.allows_image or not place.get("image"))
            and not (needs_executable and place.get("wrapped"))
        )

    def expand(self, text, home):
        return text.replace("@", self.mistake.target).replace("~", str(home))

    def apply(self, copy, place):
        program, submit = copy / place["program"], copy / place["submit"]
        program.write_text(self.changed_program(program.read_text(), copy.parent))
        submit.write_text(self.changed_submit(submit.read_text(), program.name, copy.parent))

    def changed_program(self, text, home):
        lines = ["import os, subprocess, sys"] if self.language == "python" else []
        if self.is_muted:
            lines.append(MUTE[self.language])
        lines.append(self.expand(self.mistake.action[self.language], home))
        code = "\n".join(lines) + "\n"
        if self.language == "c":
            headers = "".join(f"#include <{header}>\n" for header in C_HEADERS)
            start = re.search(r"\bmain\s*\([^)]*\)\s*\{", text).end()
            return f"{headers}{text[:start]}\n{code}{text[start:]}"
        first_line, rest = re.fullmatch(r"(#![^\n]*)?(.*)", text, re.DOTALL).groups("")
        first_line = self.expand(self.mistake.first_line, home) or first_line
        return f"{first_line}\n{code}{rest}"

    def changed_submit(self, text, program, home):
        def value(command):
            found = re.search(rf"(?im)^{command}\s*=(.*)", text)
            return found[1].strip() if found else ""

        inputs = [] if self.mistake.drops_input else [value("transfer_input_files")]
        inputs = ", ".join(filter(None, [*inputs, self.mistake.send]))
        lines = f"transfer_input_files = {inputs}\n" if inputs else ""
        lines = self.expand(lines + self.mistake.submit, home)
        lines = lines.replace("PROGRAM", program).replace("ARGUMENTS", value("arguments"))
        for command in ["transfer_input_files", *re.findall(r"(?m)^\w+", lines)]:
            text = re.sub(rf"(?im)^{command}\s*=.*\n", "", text)
        queue = re.search(r"(?im)^queue\b", text).start()
        return f"{text[:queue]}{lines}\n{text[queue:]}"

    def preparation(self, place):
        """The shell script that makes the user's files, and compiles a C program."""
        steps = [f"cd {Path(place['submit']).parent}", self.mistake.prepare]
        if self.language == "c":
            source = Path(place["program"])
            steps.append(f"cc -w {source.name} -o {source.stem} {self.mistake.link}")
        return self.expand("\n".join(steps), "$HOME")

    def is_named_by(self, finding, place):
        mistake = self.mistake
        if finding["lack"] and not mistake.is_lack:
            return False
        if mistake.drops_input:
            pattern = place["input"]
        elif mistake.cause:
            pattern = mistake.cause.replace("@", mistake.target)
        else:
            pattern = re.escape(Path(mistake.target).name)
        return finding["kind"] in mistake.kinds and bool(re.search(pattern, finding["cause"]))


def plantings():
    """Each mistake in each of its languages, of which every other one is muted."""
    for row, mistake in enumerate(MISTAKES):
        for column, language in enumerate(mistake.action):
            if not mistake.can_mute:
                variants = [False]
            elif len(mistake.action) == 1:
                variants = [False, True]
            else:
                variants = [(row + column) % 2 == 1]
            for is_muted in variants:
                yield Planting(mistake, language, is_muted)
