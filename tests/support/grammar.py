"""Random submit files and DAGs, in the forms that HTCondor's parsers take, and damaged ones.

Each generator takes a `random.Random`, and returns texts by file name. The first is the main file.
"""

import re

MACROS = ["a", "Bee", "c_1", "d.e"]  # A value refers only to earlier ones, so none makes a loop.
LOOP_VARIABLES = ["x", "name", "in_file", "V2", "fromage"]
_WORDS = ["1", "two", "a b", "x,y", "p=q", "#5", "it's", "é", "a\\b", "(z)", "@e", "queue", "-n 3"]
_REFERENCES = ["$({})", "$({}:none)", "$Fn({})", "pre$({})post"]
_BUILT_IN = ["$(Process)", "$(Cluster)", "$(Step)", "$(DOLLAR)", "$(nothing)", "$(Row)", "$(Item)"]
_COMMANDS = {
    "request_memory": ["100", "2GB", "1024 * 2"],
    "RequestDisk": ["1GB", "500MB"],
    "request_cpus": ["1", "2"],
    "request_gpus": ["0", "1"],
    "universe": ["vanilla", "local"],
    "output": ["out.$(Cluster).$(Process)", "job.out", "$(nothing)"],
    "error": ["err.$(Cluster)", "/dev/null"],
    "log": ["job.log", "other.log", "$(nothing)"],
    "input": ["data.csv", "$(nothing)"],
    "initialdir": [".", "d"],
    "transfer_input_files": ["data.csv", "data.csv, a.sub", "$(nothing)", "osdf:///a/b"],
    "transfer_output_files": ["result", '""', "$(nothing)"],
    "should_transfer_files": ["YES", "IF_NEEDED"],
    "transfer_executable": ["true", "false"],
    "environment": ['"A=1 B=2"', "A=1", "$(nothing)"],
    "requirements": ['OpSys == "LINUX"', "Memory > 100", "$(nothing)"],
    "container_image": ["docker://debian", "$(nothing)"],
    "max_retries": ["0", "3", "$(nothing)"],
    "priority": ["0", "5"],
    "hold": ["true", "false"],
    "+Project": ['"p"', "7", "$(nothing)"],
    "MY.Tag": ['"$(Process)"', "true"],
}
_DAMAGE = [*"\"'\\#=(){}$:@+,- \t", "\n", "\\\n", " # note", "\u00a0", "\f", " 1", "queue "]


def _any_case(rng, word):
    return rng.choice([word, word, word.lower(), word.upper(), word.title()])


def _blank(rng):
    return rng.choice([" "] * 12 + ["  ", "\t", " \\\n  ", " \\\n# note\n "])


def _text(rng, lines, comments=("# note", "", "  ", "#queue")):
    spread = []
    for line in lines:
        spread += [rng.choice(comments)] if rng.random() < 0.1 else []
        spread.append(rng.choice(["", "", "", " ", "\t"]) + line + rng.choice(["", "", "", " "]))
    text = "\n".join(spread) + rng.choice(["\n", "\n", "\n\n", ""])
    return text.replace("\n", "\r\n") if rng.random() < 0.1 else text


def _value(rng, macros):
    forms = [*_WORDS, *_BUILT_IN, *(rng.choice(_REFERENCES).format(name) for name in macros * 3)]
    return rng.choice(["", " "]).join(rng.choices(forms, k=rng.randint(1, 2)))


def _assignment(rng, name, value):
    if rng.random() < 0.05:
        return f"{name} @=end\n{rng.choice(['', '', '# note' + chr(10)])}  {value}\n@end"
    return name + rng.choice([" = ", " = ", "=", "\t=  ", " = \\\n  ", " = \\\n# off \\\n"]) + value


def _queue(rng, files):
    names = rng.sample(LOOP_VARIABLES, rng.randint(0, 3))
    count = rng.choice(["", "", "2", "1+1", "$(nothing:2)"])
    part = rng.choice(["", "", "", "[1:]", "[::2]"])
    mode, items = rng.choice(
        [
            *[("", "")] * 3,
            *(("in", items) for items in ("(p, q r)", "p q", "(\n p\n q\n)")),
            *(("from", items) for items in ("list.txt", "(\n 1 2\n# note\n k = v\n)", "(1 2)")),
            *((mode, "*.csv d*") for mode in ("matching", "matching files", "matching dirs")),
        ]
    )
    if items == "list.txt":
        files[items] = _text(rng, ["1, 2, 3", "u v", "w"], comments=["#4"])
    loop = [rng.choice([",", ", ", " "]).join(names), _any_case(rng, mode), part, items]
    words = [_any_case(rng, "queue"), count, *(loop if mode else [])]
    return "".join(word + _blank(rng) for word in words[:-1] if word) + words[-1]


def submit_file(rng):
    files = {"job.sub": ""}
    lines = [_assignment(rng, _any_case(rng, "executable"), "/bin/true")]
    for n, name in enumerate(MACROS):
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            lines.append(_assignment(rng, _any_case(rng, name), _value(rng, MACROS[:n])))
    for name in rng.sample(list(_COMMANDS), rng.randint(0, 4)):
        lines.append(_assignment(rng, _any_case(rng, name), rng.choice(_COMMANDS[name])))
    lines.append(_assignment(rng, "arguments", _value(rng, MACROS + LOOP_VARIABLES)))
    rng.shuffle(lines)
    if rng.random() < 0.1:
        files["common.inc"] = _text(rng, [lines.pop()])
        lines.append(rng.choice(["include : ", "include:", "include ifexist : "]) + "common.inc")
    if rng.random() < 0.1:
        condition = rng.choice(["true", "defined a", "version >= 8.0", "! defined Bee"])
        lines.append(f"if {condition}\n priority = 1\nelse\n priority = 2\nendif")
    files["job.sub"] = _text(rng, [*lines, _queue(rng, files)])
    return files


def _statement(rng, command, *words):
    return _any_case(rng, command) + "".join(_blank(rng) + word for word in words if word)


def _variables(rng):
    pairs = []
    for name in rng.sample([*MACROS, "+Tag", "My.Other"], rng.randint(1, 3)):
        word = "7" if name not in MACROS else rng.choice([*_WORDS, 'say "hi"', "$(JOB)", ""])
        quote = rng.choice(['"', '"', "'", ""] if word.isalnum() else ['"', '"', "'"])
        escaped = re.sub(rf"[\\{quote}]", r"\\\g<0>", word) if quote else word
        pairs.append(name + rng.choice(["=", "=", " = "]) + quote + escaped + quote)
    return [_any_case(rng, rng.choice(["", "", "APPEND", "PREPEND"])), *pairs]


def _about_a_node(rng, name):
    target = rng.choice([name, name, name, _any_case(rng, "ALL_NODES")])
    script = rng.choice(["", "", "DEFER 1 2", "DEBUG script.log ALL"])
    return rng.choice(
        [
            *[("VARS", target, *_variables(rng))] * 6,
            ("RETRY", target, "2", rng.choice(["", "UNLESS-EXIT 3"])),
            ("SCRIPT", script, rng.choice(["PRE", "post", "HOLD"]), name, "/bin/true $JOB"),
            ("PRIORITY", target, "-3"),
            ("ABORT-DAG-ON", target, "2", rng.choice(["", "RETURN 1"])),
            ("PRE_SKIP", name, "4"),
            ("CATEGORY", target, "big"),
            ("MAXJOBS", "big", "2"),
            ("ENV", rng.choice(["GET HOME", "SET A=1"])),
            ("SET_JOB_ATTR", "Mine = 1"),
        ]
    )


def _dag_lines(rng, files, depth):
    """Its files are found from the DAG's directory, and from `d` in it."""
    names = rng.sample(["A", "b", "B", "n.1", "x-y", "job", "é", "7", "'q'"], rng.randint(1, 5))
    lines, plain = [], []
    for name in names:
        kind = rng.choice(["JOB"] * 8 + ["inline", "SUBDAG"] + ["SPLICE"] * 3 * (depth < 2))
        options = rng.sample(["NOOP", "dir ."], rng.choice([0, 0, 1, 2]))
        if kind == "SPLICE":
            file = f"part{len(files)}.dag"
            files[file] = ""
            files[file] = _dag_text(rng, _dag_lines(rng, files, depth + 1))
            lines.append(_statement(rng, kind, name, file, rng.choice(["", "DIR ."])))
            continue
        plain.append(name)
        if kind == "inline":
            opening, closing = rng.choice([("{", "}"), ("@=end", "@end")])
            body = f"{opening}\n executable = /bin/true\n# note\n{closing}"
            lines.append(_statement(rng, "JOB", name, " ".join([body, *options])))
        elif kind == "SUBDAG":
            lines.append(_statement(rng, kind, "EXTERNAL", name, "inner.dag", "NOOP"))
        else:
            file = rng.choice(["a.sub", "a.sub", '"a.sub"', "'a b.sub'", "d/a.sub", "a.sub DIR d"])
            lines.append(_statement(rng, kind, name, file, *options))
    for _ in range(rng.randint(0, 3) if names[1:] else 0):
        split = rng.randrange(1, len(names))
        parents, children = (
            rng.sample(side, rng.randint(1, len(side))) for side in (names[:split], names[split:])
        )
        lines.append(_statement(rng, "PARENT", *parents, _any_case(rng, "CHILD"), *children))
    for name in rng.choices(plain, k=rng.randint(0, 4)) if plain else ():
        lines.append(_statement(rng, *_about_a_node(rng, name)))
    if rng.random() < 0.2:
        lines.append(_statement(rng, "SERVICE" if depth else rng.choice(_SPECIAL), "own", "a.sub"))
    if rng.random() < 0.3:
        rng.shuffle(lines)
    if rng.random() < 0.2:
        file, split = f"more{len(files)}.dag", rng.randrange(len(lines))
        files[file] = _dag_text(rng, lines[split:])
        del lines[split:]
        lines.insert(rng.choice([split, rng.randint(0, split)]), _statement(rng, "INCLUDE", file))
    return lines


_SPECIAL = ["FINAL", "SERVICE", "PROVISIONER"]


def _dag_text(rng, lines):
    return _text(rng, lines, comments=["# note", "// note", "", "#JOB Z a.sub"])


def dag(rng):
    files = {"work.dag": ""}
    files["work.dag"] = _dag_text(rng, ["DOT graph.dot", *_dag_lines(rng, files, 0)])
    return files


def similar_nodes(rng):
    """A DAG whose nodes differ only in values, as a script writes them."""
    commands = rng.sample(sorted(_COMMANDS.keys() - {"hold"}), rng.randint(1, 5))
    shared = {name: rng.choice(_COMMANDS[name]) for name in commands}
    variables = rng.sample([*MACROS[:2], "Item", "Step", "job"], rng.randint(0, 2))
    placement = rng.choice(["", "APPEND"])
    queue = rng.choice(["queue", "queue", "queue 2"])
    files, lines = {"work.dag": ""}, []
    for n in range(rng.randint(8, 16)):
        # The odd one is seldom the first or the last, which the check compares by itself.
        own = {name: rng.choice(_COMMANDS[name]) for name in commands if rng.random() < 0.15}
        own["c_1"] = rng.choice(["v"] * 9 + [""]) + _value(rng, MACROS[:2])
        own["executable"] = rng.choice(["/bin/true"] * 9 + ["/bin/echo"])
        own["arguments"] = "run " + rng.choice(["$(JOB) $(c_1)", "$(a:none)", "$(Bee)", "$(Item)"])
        body = "".join(f"{name} = {value}\n" for name, value in (shared | own).items())
        files[f"n{n}.sub"] = f"{body}hold = true\n{queue}\n"
        lines.append(f"JOB n{n} n{n}.sub")
        for name in variables:
            value = rng.choice([*_WORDS, "$(JOB)", " padded "]).replace("\\", "\\\\")
            lines.append(f'VARS n{n} {placement} {name}="{value}"')
    files["work.dag"] = "\n".join(lines) + "\n"
    return files


def mutated(rng, files):
    """The same files, with a slip of the hand in one of them."""
    name = rng.choice([next(iter(files)), rng.choice(list(files))])
    text = files[name]
    pieces = rng.choice([list(text), re.split(r"(?<=\s)", text), text.splitlines(keepends=True)])
    place = rng.randrange(len(pieces))
    piece = pieces[place]
    pieces[place] = rng.choice(["", piece * 2, rng.choice(pieces), piece + rng.choice(_DAMAGE)])
    return files | {name: "".join(pieces)}
