"""Ordinary mistakes, to be planted in other people's submit files and DAGs."""

# ruff: noqa: E501
import re

QUEUE = r"(queue\b.*)"
# kind: the line that it needs, and what that becomes.
# Where a line becomes several, the mistake is in the one with a tab at its end.
IN_A_DESCRIPTION = {
    "misspelt request": (r"request_memory(\s*=.*)", r"request_memroy\1"),
    "misspelt input list": (r"transfer_input_files(\s*=.*)", r"transfer_input_file\1"),
    "misspelt arguments": (r"arguments(\s*=.*)", r"argument\1"),
    "misspelt executable command": (r"executable(\s*=.*)", r"exectuable\1"),
    "misspelt universe": (r"(universe\s*=\s*)vanilla", r"\1vanila"),
    "misspelt macro": (r"((?:output|error|arguments)\s*=.*)\$\(Process\)(.*)", r"\1$(Proces)\2"),
    "shell variable for a macro": (r"((?:output|error|arguments)\s*=.*)\$\(Process\)(.*)", r"\1${Process}\2"),
    "misspelt site attribute": (r"\+JobFlavour(\s*=.*)", r"+JobFlavor\1"),
    "site attribute without +": (r"\+(JobFlavour|ProjectName|SingularityImage|GPUJobLength)(\s*=.*)", r"\1\2"),
    "text without quotes": (r'(\+\w+\s*=\s*)"([a-z]\w*)"', r"\1\2"),
    "curly quotes": (r'(\+\w+\s*=\s*)"(.*)"', r"\1“\2”"),
    "comment after arguments": (r'(arguments\s*=[^"\\]+)', r"\1  # the inputs"),
    "comment after a request": (r"(request_memory\s*=.*)", r"\1  # enough"),
    "redirection": (r'(arguments\s*=[^"\\]+)', r"\1 > out.txt"),
    "pipe": (r'(arguments\s*=[^"\\]+)', r"\1 | tee out.txt"),
    "unclosed quote": (r'(arguments\s*=\s*)([^"\\]+)', r'\1"\2'),
    "line after queue": (r"(queue\s*\d*)", "\\1\nrequest_cpus = 2\t"),
    "misspelt queue": (r"queue(\s*\d*)", r"qeueu\1"),
    "queue of none": (r"queue\s*\d*", "queue 0"),
    "missing item list": (r"(queue\b.*\bfrom\s+)[\w./-]+", r"\1no-such-list.txt"),
    "memory without a unit": (r"(request_memory\s*=\s*)(\d\d?) ?GB?", r"\1\2"),
    "disk without a unit": (r"(request_disk\s*=\s*)(\d\d?) ?GB?", r"\1\2"),
    "memory in bytes": (r"(request_memory\s*=\s*).*", r"\g<1>2000000000"),
    "unknown unit": (r"(request_memory\s*=\s*).*", r"\g<1>2 gigs"),
    "too much memory": (r"(request_memory\s*=\s*).*", r"\g<1>4000GB"),
    "= for ==": (r"(requirements\s*=[^=]*)==([^\\]*)", r"\1=\2"),
    "no such system": (QUEUE, 'requirements = OpSys == "LINX"\t\n\\1'),
    "wildcard in inputs": (r"(transfer_input_files\s*=.*\w)", r"\1, *.csv"),
    "wildcard in outputs": (QUEUE, "transfer_output_files = *.root\t\n\\1"),
    "tilde": (r"(transfer_input_files\s*=.*\w)", r"\1, ~/data.csv"),
    "no comma": (r"(transfer_input_files\s*=\s*[\w.-]+),\s*(.*)", r"\1 \2"),
    "missing input": (r"(transfer_input_files\s*=.*\w)", r"\1, nothing-like-it.dat"),
    "misspelt executable": (r"(executable\s*=\s*)([\w-]{3})([\w-]+\.sh)", r"\1\2x\3"),
    "missing initialdir": (QUEUE, "initialdir = no-such-place\t\n\\1"),
    "one output for all": (r"queue\s*\d*", "output = all.out\t\nqueue 3"),
    "list given twice": (r"(transfer_input_files\s*=.*\w)", "\\1\ntransfer_input_files = /etc/hostname\t"),
    "no equals sign": (r"(request_cpus)\s*=\s*(.*)", r"\1 \2"),
}  # fmt: skip
IN_A_DAG = {
    "misspelt DAG command": (r"PARENT(\s.*)", r"PARNET\1"),
    "misspelt node": (r"(PARENT\s.*\sCHILD\s+)(\S+)(.*)", r"\1\2x\3"),
    "cycle": (r"PARENT\s+(\S+)(.*)\sCHILD\s+(\S+)(.*)", "\\g<0>\nPARENT \\3 CHILD \\1\t"),
    "node given twice": (r"JOB\s[^{]*", "\\g<0>\n\\g<0>\t"),
    "variable without quotes": (r'(VARS\s+\S+\s+\w+=)"([^" ]*)"(.*)', r"\1\2\3"),
    "misspelt DAG variable": (r"(VARS\s+\S+\s+)(\w{3,})(=.*)", r"\1\2x\3"),
    "missing node file": (r"(JOB\s+\S+\s+)([\w.-]+)(.*)", r"\1no-such-node.sub\3"),
}  # fmt: skip


def planted(text):
    """Each mistake that fits: its kind, the new text, and its line."""
    lines = text.split("\n")
    is_a_dag = any(re.match(r"(JOB|SUBDAG)\s+[^\s=]", line, re.IGNORECASE) for line in lines)
    has_one_queue = sum(bool(re.match(r"\s*queue\b", it, re.IGNORECASE)) for it in lines) == 1
    kinds = IN_A_DAG if is_a_dag else IN_A_DESCRIPTION if has_one_queue else {}
    for kind, (pattern, new) in kinds.items():
        found = [
            (n, re.fullmatch(pattern, it.strip(), re.IGNORECASE)) for n, it in enumerate(lines)
        ]
        if fits := [(n, match) for n, match in found if match]:
            number, match = fits[0 if is_a_dag else -1]
            changed = match.expand(new).split("\n")
            offset = next((n for n, line in enumerate(changed) if line.endswith("\t")), 0)
            text = "\n".join([*lines[:number], *changed, *lines[number + 1 :]])
            yield kind, text, number + offset + 1
