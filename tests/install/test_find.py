import json
import sys

import pytest

from personalpool import PersonalPool, RuntimeUnavailableError
from personalpool.install import cache, faketime, find, sources
from personalpool.spec import versions

from support import write


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.delenv("PERSONALPOOL_RUNTIME")
    monkeypatch.setattr(sources, "SYSTEM_DIRS", ())
    monkeypatch.setenv("PATH", f"{tmp_path}/conda/bin:{tmp_path}/installed/sbin")


def installation(root):
    return write(f"{root}/sbin/condor_master", "#!/bin/sh\n").parents[1]


def test_the_order_of_places(monkeypatch):
    write("conda/bin/condor_q", "#!/bin/sh\n")  # tools alone do not count
    cached = installation(cache.directory() / "apt-1.2.3/usr")
    write(
        cached.parent / "runtime.json",
        '{"format":1,"version":"1.2.3","source":"","installed_at":1}',
    )
    assert find.find().root == cached
    assert installation("installed") == find.find().root
    monkeypatch.setenv("PERSONALPOOL_RUNTIME", "variable")
    assert installation("variable") == find.find().root
    assert installation("argument") == find.find("argument").root
    assert find.find("apt-1.2.3").root == cached


def test_with_no_runtime_the_places_tried_are_listed(home):
    with pytest.raises(RuntimeUnavailableError) as caught:
        PersonalPool()
    for place in ("PERSONALPOOL_RUNTIME", "PATH", str(cache.directory()), "PERSONALPOOL_OFFLINE"):
        assert place in "".join(caught.value.details)
    assert "pool runtime install" in caught.value.remedy
    assert not list(home.iterdir())


def test_a_wrong_choice_is_not_replaced_by_another():
    installation("installed")
    with pytest.raises(RuntimeUnavailableError, match="'typo' is not an HTCondor runtime"):
        find.find("typo")


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_other_systems_are_told_that_linux_is_needed(platform, programs):
    code = f"""
        import subprocess, sysconfig, tempfile, typer, rich.console, sys
        sysconfig.get_config_vars()
        sys.platform = {platform!r}
        sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "htcondor2", "classad2"]))
        from personalpool import PersonalPool, PoolError, cli
        try:
            PersonalPool.temporary()
        except PoolError as error:
            print(error)
        sys.argv[1:] = ["up"]
        cli.main()
    """
    child = programs.start([sys.executable, "-c", f"if True:{code}"])
    for said in child.communicate():
        assert "needs Linux" in said
        assert "WSL2" in said
    assert child.returncode == 1


def cached(*versions):
    for number, version in enumerate(versions):
        marker = {"format": 1, "version": version, "source": "", "installed_at": number}
        write(cache.directory() / f"apt-{version}/runtime.json", json.dumps(marker))
    return [installation(cache.directory() / f"apt-{version}/usr") for version in versions]


def test_a_supported_version_is_the_default_and_a_series_means_its_highest():
    old, high, _ = cached("23.9.6", "25.14.1", "25.9.0")
    assert find.find().root == find.find("25").root == high
    assert find.find(remembered=str(old)).root == old


def test_a_pool_whose_runtime_is_gone_is_told_so(caplog, monkeypatch):
    [only] = cached("25.14.1")
    write(only / "lib/libcondor_utils_25_14_1.so", "")
    assert find.find(remembered="/gone/usr").root == only
    assert "gone from /gone/usr, so it moves to 25.14.1" in caplog.text


def test_a_version_that_is_no_longer_supported_gives_way(monkeypatch):
    tested, newer = cached("25.14.1", "26.0.1")
    monkeypatch.setattr(versions, "oldest_supported", lambda: 25)
    assert find.find().root == tested
    monkeypatch.setattr(versions, "oldest_supported", lambda: 26)
    assert find.find().root == newer


def test_a_version_that_is_not_installed_comes_with_the_command_that_gets_it():
    with pytest.raises(RuntimeUnavailableError, match="`pool runtime install --version 23`"):
        find.find("23")


@pytest.mark.parametrize(
    "folder", ["lib64", "lib64/faketime", "lib/x86_64-linux-gnu/faketime", "lib/faketime", "lib"]
)
def test_libfaketime_is_found_where_distributions_put_it(folder, monkeypatch, tmp_path):
    monkeypatch.delenv(faketime.VARIABLE)
    monkeypatch.setattr(faketime, "SYSTEM_PREFIXES", (str(tmp_path),))
    write("lib/libfaketime.so.1", "for 32-bit programs, if there is another")
    assert write(f"{folder}/libfaketime.so.1", "") == faketime.find()
