from pathlib import Path

import pytest

from personalpool import OptionError
from personalpool.spec import textfile

CLEAN = "A = é\nB = 2\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.rstrip().encode(),
    ],
)
def test_any_editors_file_reads_like_a_clean_one(data):
    Path("file").write_bytes(data)
    assert textfile.read("file", "config file") == CLEAN


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (CLEAN.encode("latin-1"), "Latin-1"),
        (b"\x7fELF\0\0", "NUL bytes"),
        (b"#" * (2**20 + 1), "over 1 MB"),
    ],
    ids=["latin-1", "binary", "large"],
)
def test_what_cannot_be_read_is_named(data, named):
    Path("file").write_bytes(data)
    with pytest.raises(OptionError, match=named):
        textfile.read("file", "config file")
