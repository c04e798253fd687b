"""Named parts as options, and as a TOML profile."""

import codecs
from pathlib import Path

import pytest

from personalpool import OptionError, PersonalPool
from personalpool.spec import toml_profile
from personalpool.spec.pool_spec import PoolSpec

from support import write

PROFILE = """\
profile = "strict"
schedds = ["ap1", "ap2"]
[stand_ins]
"osdf:///me" = "data"
[machines.cpu]
cpus = 2
[machines.gpu]
cpus = 16
gpus = "4xA100"
[config]
SCHEDD.MAX_JOBS_PER_OWNER = 500
"""


def read(text, encoding="utf-8", **given):
    write("site/data/file", "")
    Path("site/pool.toml").write_bytes(text.encode(encoding))
    return toml_profile.beneath(PoolSpec.parse(profile="site/pool.toml", **given))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"schedds": ["ap1", "AP1"]}, "Two parts"),
        ({"schedds": ["gpu"], "machines": {"gpu": {}}}, "Two parts"),
        ({"machines": {"cpu": {"count": 2}, "cpu-2": {}}}, "Two parts"),
        ({"schedds": ["collector"]}, "name of a daemon"),
        ({"schedds": ["a\nSTART = true"]}, "not a name"),
        ({"tokens": ["$(LOG)"]}, "not a name"),
        ({"schedds": "ap1"}, "must be a list"),
        ({"schedds": [f"ap{n}" for n in range(21)]}, "at most 20"),
        ({"machines": {"a": {"count": 40}, "b": {"count": 40}}}, "at most 64"),
        ({"machines": {"a": {}}, "cpus": 2}, "cpus cannot be given"),
        ({"machines": {"a": {"cpu": 1}}}, "Did you mean cpus"),
        ({"machines": {"a": {"attributes": {"Memory": 1}}}}, "sets it itself"),
        ({"machines": {"a": {"attributes": {"A": "b\nc"}}}}, "cannot be advertised"),
        ({"shared": ["home"]}, "not an absolute path"),
    ],
)
def test_a_bad_part_is_refused_before_anything_is_written(options, complaint):
    with pytest.raises(OptionError, match=complaint):
        PersonalPool("pool", **options)
    assert not Path("pool").exists()


def test_a_toml_profile_is_beneath_the_given_options_however_it_was_saved():
    spec = read(PROFILE, machines={"one": {}}, config={"A": 1})
    assert (spec.schedds, spec.machines) == (["ap1", "ap2"], {"one": {}})
    assert spec.config == {"SCHEDD.MAX_JOBS_PER_OWNER": "500", "A": "1"}
    assert spec.stand_ins == {"osdf:///me": str(Path("site/data").absolute())}
    windows = codecs.BOM_UTF8.decode() + PROFILE.replace("\n", "\r\n")
    assert read(windows) == read(windows, "utf-16-le") == read(PROFILE)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("schedds", "schedd", r"line 2: schedd: there is no such key.\nDid you mean schedds"),
        ("cpus = 16", "cpu = 16", r"line 8: machines.gpu.cpu: .*\nDid you mean cpus"),
        ("cpus = 16", "cpus = -1", "line 8: machines.gpu.cpus: -1"),
        ("4xA100", "4xA1000", r"line 9: machines.gpu.gpus.*\nDid you mean A100"),
        ("strict", "ospol", "line 1: .*\nDid you mean ospool"),
        ('"4xA100"', "4xA100", "not TOML.*line 9"),
    ],
)
def test_a_mistake_in_a_profile_is_named_with_its_line(right, wrong, complaint):
    with pytest.raises(OptionError, match=complaint):
        read(PROFILE.replace(right, wrong))


def test_a_restart_reads_the_profile_anew(new_pool):
    read(PROFILE)
    pool = new_pool(profile="site/pool.toml").start()
    assert pool.get_config_val("STARTD.FILESYSTEM_DOMAIN") == "execute.invalid"
    read(PROFILE.replace("cpus = 16", "cpus = 8").replace('"ap1", "ap2"', '"only"'))
    assert [slot.cpus for slot in pool.restart().status().slots] == [2, 8]
    assert list(pool.schedds) == ["only"]
