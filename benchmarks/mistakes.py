"""Ordinary mistakes, to be planted in other people's submit files and DAGs."""

# ruff: noqa: E501
import re

QUEUE = r"(queue\b.*)"
# kind: the line that it needs, what that becomes, and the words of the advice that undoes it.
# Where a line becomes several, the mistake is in the one with a tab at its end.
IN_A_DESCRIPTION = {
    "misspelt request": (r"request_memory(\s*=.*)", r"request_memroy\1", "request_memory"),
    "misspelt input list": (r"transfer_input_files(\s*=.*)", r"transfer_input_file\1", "transfer_input_files"),
    "misspelt arguments": (r"arguments(\s*=.*)", r"argument\1", "arguments"),
    "misspelt executable command": (r"executable(\s*=.*)", r"exectuable\1", "executable"),
    "misspelt universe": (r"(universe\s*=\s*)vanilla", r"\1vanila", "vanilla"),
    "misspelt macro": (r"((?:output|error|arguments)\s*=.*)\$\(Process\)(.*)", r"\1$(Proces)\2", "$(Process)"),
    "shell variable for a macro": (r"((?:output|error|arguments)\s*=.*)\$\(Process\)(.*)", r"\1${Process}\2", "$(Process)"),
    "misspelt site attribute": (r"\+JobFlavour(\s*=.*)", r"+JobFlavor\1", "JobFlavour"),
    "site attribute without +": (r"\+(JobFlavour|ProjectName|SingularityImage|GPUJobLength)(\s*=.*)", r"\1\2", r"+\1"),
    "text without quotes": (r'(\+\w+\s*=\s*)"([a-z]\w*)"', r"\1\2", r'"\2"'),
    "curly quotes": (r'(\+\w+\s*=\s*)"(.*)"', r"\1“\2”", "quote"),
    "comment after arguments": (r'(arguments\s*=[^"\\]+)', r"\1  # the inputs", "line of its own"),
    "comment after a request": (r"(request_memory\s*=.*)", r"\1  # enough", "line of its own"),
    "redirection": (r'(arguments\s*=[^"\\]+)', r"\1 > out.txt", "script"),
    "pipe": (r'(arguments\s*=[^"\\]+)', r"\1 | tee out.txt", "script"),
    "unclosed quote": (r'(arguments\s*=\s*)([^"\\]+)', r'\1"\2', "quotes"),
    "line after queue": (r"(queue\s*\d*)", "\\1\nrequest_cpus = 2\t", "above"),
    "misspelt queue": (r"queue(\s*\d*)", r"qeueu\1", "queue"),
    "queue of none": (r"queue\s*\d*", "queue 0", "count"),
    "missing item list": (r"(queue\b.*\bfrom\s+)[\w./-]+", r"\1no-such-list.txt", "its name"),
    "memory without a unit": (r"(request_memory\s*=\s*)(\d\d?) ?GB?", r"\1\2", r"\2GB"),
    "disk without a unit": (r"(request_disk\s*=\s*)(\d\d?) ?GB?", r"\1\2", r"\2GB"),
    "memory in bytes": (r"(request_memory\s*=\s*).*", r"\g<1>2000000000", "MB"),
    "unknown unit": (r"(request_memory\s*=\s*).*", r"\g<1>2 gigs", "unit"),
    "too much memory": (r"(request_memory\s*=\s*).*", r"\g<1>4000GB", "at most"),
    "= for ==": (r"(requirements\s*=[^=]*)==([^\\]*)", r"\1=\2", "=="),
    "no such system": (QUEUE, 'requirements = OpSys == "LINX"\t\n\\1', '"LINUX"'),
    "wildcard in inputs": (r"(transfer_input_files\s*=.*\w)", r"\1, *.csv", "List the files"),
    "wildcard in outputs": (QUEUE, "transfer_output_files = *.root\t\n\\1", "Name each"),
    "tilde": (r"(transfer_input_files\s*=.*\w)", r"\1, ~/data.csv", "$ENV(HOME)"),
    "no comma": (r"(transfer_input_files\s*=\s*[\w.-]+),\s*(.*)", r"\1 \2", "commas"),
    "missing input": (r"(transfer_input_files\s*=.*\w)", r"\1, nothing-like-it.dat", "its name"),
    "misspelt executable": (r"(executable\s*=\s*)([\w-]{3})([\w-]+\.sh)", r"\1\2x\3", r"\2\3"),
    "missing initialdir": (QUEUE, "initialdir = no-such-place\t\n\\1", "mkdir"),
    "one output for all": (r"queue\s*\d*", "output = all.out\t\nqueue 3", "$(Process)"),
    "list given twice": (r"(transfer_input_files\s*=.*\w)", "\\1\ntransfer_input_files = /etc/hostname\t", "one line"),
    "no equals sign": (r"(request_cpus)\s*=\s*(.*)", r"\1 \2", "= value"),
}  # fmt: skip
IN_A_DAG = {
    "misspelt DAG command": (r"PARENT(\s.*)", r"PARNET\1", "PARENT"),
    "misspelt node": (r"(PARENT\s.*\sCHILD\s+)(\S+)(.*)", r"\1\2x\3", "Did you mean"),
    "cycle": (r"PARENT\s+(\S+)(.*)\sCHILD\s+(\S+)(.*)", "\\g<0>\nPARENT \\3 CHILD \\1\t", "Remove one"),
    "node given twice": (r"JOB\s[^{]*", "\\g<0>\n\\g<0>\t", "Rename"),
    "variable without quotes": (r'(VARS\s+\S+\s+\w+=)"([^" ]*)"(.*)', r"\1\2\3", 'name="value"'),
    "misspelt DAG variable": (r"(VARS\s+\S+\s+)(\w{3,})(=.*)", r"\1\2x\3", r"\2"),
    "missing node file": (r"(JOB\s+\S+\s+)([\w.-]+)(.*)", r"\1no-such-node.sub\3", "its name"),
}  # fmt: skip


def planted(text):
    """Each mistake that fits: its kind, the new text, its line, and the advice that undoes it."""
    lines = text.split("\n")
    is_a_dag = any(re.match(r"(JOB|SUBDAG)\s+[^\s=]", line, re.IGNORECASE) for line in lines)
    has_one_queue = sum(bool(re.match(r"\s*queue\b", it, re.IGNORECASE)) for it in lines) == 1
    kinds = IN_A_DAG if is_a_dag else IN_A_DESCRIPTION if has_one_queue else {}
    for kind, (pattern, new, advice) in kinds.items():
        found = [
            (n, re.fullmatch(pattern, it.strip(), re.IGNORECASE)) for n, it in enumerate(lines)
        ]
        if fits := [(n, match) for n, match in found if match]:
            number, match = fits[0 if is_a_dag else -1]
            changed = match.expand(new).split("\n")
            offset = next((n for n, line in enumerate(changed) if line.endswith("\t")), 0)
            text = "\n".join([*lines[:number], *changed, *lines[number + 1 :]])
            yield kind, text, number + offset + 1, match.expand(advice)
