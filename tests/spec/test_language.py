from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from personalpool import OptionError
from personalpool.htcondor.tools import Tools
from personalpool.spec import language

_PIECES = ["a", " ", "\\", "\n", "#", "@end", "@=x", '"', "é", "AFTER = 0", "=", "if", "$", ":"]


@pytest.fixture(scope="module")
def read_back(runtime, tmp_path_factory):
    tools = Tools(runtime, tmp_path_factory.mktemp("language") / "config")

    def read(statement):
        tools.config_file.write_text(
            f"NETWORK_HOSTNAME = localhost\nBEFORE = 1\n{statement}\nAFTER = $(AFTER)2\n"
        )
        assert tools.output("condor_config_val", "BEFORE", "AFTER").split() == ["1", "2"]
        return tools.run("condor_config_val", "KEY").stdout

    return read


@given(st.lists(st.sampled_from(_PIECES), max_size=8).map("".join))
@example("x\nAFTER = 0")
@example("C:\\dir\\")
@example("a\\\n@end\nb")
def test_a_value_sets_its_own_key_and_no_other(read_back, value):
    def kept(text):
        # HTCondor trims each line, and drops blank lines and comments inside a block.
        found = [line.strip() for line in text.split("\n")]
        several = "\n" in value.strip("\n")
        return [line for line in found if line and not (several and line.startswith("#"))]

    assert kept(read_back(language.assignment("KEY", value))) == kept(value)


def test_macros_still_expand(read_back):
    assert read_back(language.assignment("KEY", "$(BEFORE)/x")) == "1/x\n"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "true"),
        (7, "7"),
        (None, ""),
        (Path("/a b"), "/a b"),
        (["A", 2, False], "A, 2, false"),
    ],
)
def test_python_values(value, text):
    assert language.as_text("KEY", value) == text


@pytest.mark.parametrize("value", [b"x", {"a": 1}, object(), "a\0b"])
def test_other_values_are_refused_by_the_keys_name(value):
    with pytest.raises(OptionError, match="MY_KEY"):
        language.as_text("MY_KEY", value)


@pytest.mark.parametrize("key", ["", "A B", "A=B", "A\nB", "use", "$(X)", "1A", 5])
def test_keys_are_checked(key):
    with pytest.raises(OptionError, match="not the name of a setting"):
        language.check_key(key)
