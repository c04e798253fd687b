"""Getting a runtime. The default path through apt is taken by `make test` on a new machine."""

import gzip
import hashlib
import logging
import os
import signal
import subprocess
import tarfile
from pathlib import Path

import freezegun
import pytest

from personalpool import RuntimeUnavailableError
from personalpool.install import apt, apt_suites, builds, cache, download, fetch, sources, tarball
from personalpool.install import archive as unpacking
from personalpool.install.fetch import install
from personalpool.spec import versions

from support import PATIENCE, eventually, shell_job, write
from support.commands import POOL
from support.mirror import Mirror, archive, member, pack_like_the_official_one


@pytest.fixture(scope="session")
def official(runtime, tmp_path_factory):
    path = tmp_path_factory.mktemp("tarball") / "condor.tar.gz"
    pack_like_the_official_one(runtime, path)
    return path


@pytest.fixture(autouse=True)
def mirror(monkeypatch):
    with Mirror().running() as server:
        for name in list(os.environ):
            if name.startswith("PERSONALPOOL_") or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("PERSONALPOOL_MIRROR", server.url)
        yield server


def publish(mirror, data, version=None, checksum=None):
    build = builds.fitting(builds.Host.detect())[0]
    path = tarball.Release.parse(version or "25.0").urls(build)[0].removeprefix(mirror.url)
    mirror.files[path] = data
    if checksum is not False:
        folder, _, name = path.rpartition("/")
        listed = name if version else name.replace("condor-", "condor-25.0.3-")  # as in current/
        line = f"{checksum or hashlib.sha256(data).hexdigest()}  {listed}\n"
        mirror.files[f"{folder}/sha256sum.txt"] = line.encode()
    return path


def cached():
    return sorted(path.name for path in cache.directory().iterdir())


def test_eight_first_runs_download_once_and_then_need_no_network(mirror, official, cli):
    path = publish(mirror, official.read_bytes())
    racers = [cli.start("runtime", "path") for _ in range(8)]
    stdout, stderr = zip(*(racer.communicate(timeout=PATIENCE) for racer in racers), strict=True)
    assert len(set(stdout)) == mirror.served.count(path) == len("".join(stderr).splitlines()) == 1
    mirror.files.clear()
    assert cli("run", "--", "echo", "hi").stdout == "hi\n"


def test_a_terminal_shows_a_progress_bar(mirror, official, cli):
    publish(mirror, official.read_bytes(), "25.0.3")
    assert "━" in cli.on_terminal("runtime", "install", "--version", "25.0.3").read()


def test_a_file_is_installed_listed_used_and_removed(official, cli, runtime, monkeypatch):
    monkeypatch.setenv("PERSONALPOOL_OFFLINE", "1")
    installed = cli("runtime", "install", "--from", official)
    assert "No checksum" in installed.stderr
    [entry] = cli.json("runtime", "list")
    assert (entry["name"], entry["version"]) == (installed.stdout.strip(), runtime.version)
    cli("up", "--runtime", entry["name"])
    assert cli("exec", "condor_config_val", "SBIN").stdout == entry["path"] + "/sbin\n"
    assert "in use" in cli("runtime", "remove", entry["name"], code=1).stderr
    cli("down")
    cli("runtime", "remove", entry["name"])
    assert cached() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_install_does_not_look_installed(number, mirror, official, cli):
    publish(mirror, official.read_bytes(), "25.0.3")
    mirror.faults = ["stall"]
    first = cli.start("runtime", "install", "--version", "25.0.3")
    eventually(lambda: mirror.served)
    first.send_signal(number)
    first.wait(PATIENCE)
    assert cache.entries() == []
    assert [install(version="25.0.3").name] == cached()


def test_passing_faults_are_retried(mirror, official, monkeypatch):
    monkeypatch.setattr(download, "SILENCE_LIMIT", 3)
    publish(mirror, official.read_bytes(), "25.0.3")
    mirror.faults = [503, "stall"]
    assert [install(version="25.0.3").name] == cached()


def test_a_download_that_is_always_cut(mirror):
    path = publish(mirror, b"x" * 5000, "25.0.3")
    mirror.faults = ["cut"] * 10
    with pytest.raises(RuntimeUnavailableError, match="cut off after 1000 of 5000"):
        install(version="25.0.3")
    assert (mirror.served, cached()) == ([path] * 3, [])


def test_a_series_that_lives_on_has_its_own_directory():
    assert tarball.Release.parse("24.12").series == ("24.12",)


def test_a_missing_version():
    with pytest.raises(RuntimeUnavailableError, match=r"no HTCondor 99\.0\.1"):
        install(version="99.0.1")
    assert cached() == []


@pytest.mark.parametrize("given", [None, "0" * 64])
def test_a_wrong_checksum(mirror, given):
    publish(mirror, b"anything", "25.0.3", checksum=None if given else "0" * 64)
    with pytest.raises(RuntimeUnavailableError, match="wrong checksum"):
        install(version="25.0.3", sha256=given)
    assert cached() == []


def test_a_proxy_is_honoured_and_plain_http_needs_a_checksum(mirror, monkeypatch):
    monkeypatch.setenv("http_proxy", mirror.url)
    url = "http://downloads.invalid/condor.tar"
    mirror.files[url] = data = archive(member("README"))
    with pytest.raises(RuntimeUnavailableError, match="not an HTTPS address"):
        install(origin=url)
    with pytest.raises(RuntimeUnavailableError, match="holds no HTCondor"):
        install(origin=url, sha256=hashlib.sha256(data).hexdigest())
    assert mirror.served == [url]


_NO_LIBRARY = (
    b"#!/bin/sh\necho 'x: error while loading shared libraries: libfoo.so.1: cannot open' >&2"
)
_BAD_ARCHIVES = {
    "parent": (archive(member("../../../../../escaped")), "escapes"),
    "absolute": (archive(member("/proc/escaped")), "escapes"),
    "link": (archive(member("c/out", link="../../..")), "escapes"),
    "through a link": (archive(member("c", link="../../../../.."), member("c/escaped")), "escape"),
    "hard link": (archive(member("c", type=tarfile.LNKTYPE, linkname="../x")), "escapes"),
    "device": (archive(member("c", type=tarfile.CHRTYPE)), "device"),
    "huge": (archive(member("c", size=unpacking.SIZE_LIMIT + 1)), "over 5 GB"),
    "cut": (gzip.compress(archive(member("c"), content=bytes(range(256)) * 999))[:400], "damaged"),
    "no archive": (b"<html>Please log in</html>", "no tar archive"),
    "library": (
        archive(member("c/sbin/condor_master", mode=0o755), content=_NO_LIBRARY),
        "lacks the library libfoo.so.1",
    ),
}


@pytest.mark.parametrize("kind", _BAD_ARCHIVES)
def test_a_bad_archive_is_refused_and_leaves_the_cache_as_it_was(kind, tmp_path):
    data, complaint = _BAD_ARCHIVES[kind]
    Path("bad.tar").write_bytes(data)
    with pytest.raises(RuntimeUnavailableError, match=complaint):
        install(origin="bad.tar")
    assert (cached(), list(tmp_path.rglob("escaped"))) == ([], [])


@pytest.mark.skipif(not Path("/usr/bin/apt-get").exists(), reason="needs apt")
def test_an_unsigned_apt_mirror_is_refused(mirror):
    mirror.files["/dists/unstable/Release"] = b"Suite: unstable\nComponents: main\n"
    with pytest.raises(RuntimeUnavailableError, match="not signed"):
        install(suite="unstable")
    assert cached() == []


@pytest.mark.root
@pytest.mark.parametrize("choice", [[], ["--version", "25.0.3"], ["--from", "condor.tar"]])
def test_a_noexec_cache_is_refused_before_any_download(choice, home, mirror):
    script = 'mount -t tmpfs -o noexec none "$0" && exec "$@"'
    command = ["unshare", "-m", "sh", "-c", script, home, *POOL, "runtime", "install", *choice]
    done = subprocess.run(command, capture_output=True, text=True)
    assert f"from {cache.directory()}: its file system is mounted noexec" in done.stderr
    assert (done.returncode, mirror.served) == (1, [])


def test_a_cache_of_format_1_is_read():
    marker = '{"format": 1, "version": "23.9.6", "source": "apt, stable", "installed_at": 1}'
    write(cache.directory() / "apt-23.9.6/runtime.json", marker)
    assert cache.lookup("23").name == "apt-23.9.6"


@pytest.mark.parametrize(
    ("release", "machine", "build"),
    [
        ({"ID": "rocky", "VERSION_ID": "9.4"}, "x86_64", "AlmaLinux9"),
        ({"ID": "rhel", "VERSION_ID": "10.0"}, "aarch64", "AlmaLinux10"),
        ({"ID": "ubuntu", "VERSION_ID": "22.04"}, "x86_64", "Ubuntu22"),
        (
            {"ID": "linuxmint", "ID_LIKE": "ubuntu", "UBUNTU_CODENAME": "noble"},
            "x86_64",
            "Ubuntu24",
        ),
        ({"ID": "ubuntu", "VERSION_ID": "26.04"}, "x86_64", "Ubuntu26"),
        ({"ID": "amzn", "VERSION_ID": "2023"}, "x86_64", "AmazonLinux2023"),
        ({"ID": "opensuse-leap", "VERSION_ID": "15.6"}, "x86_64", "openSUSE15"),
    ],
)
def test_each_distribution_gets_its_tarball(release, machine, build, mirror):
    name = builds.fitting(builds.Host(release, machine, (2, 43)))[0]
    assert tarball.Release.parse("25.0.3").urls(name) == [
        f"{mirror.url}/25.0/25.0.3/release/condor-25.0.3-{machine}_{build}-stripped.tar.gz"
    ]


def test_a_distribution_without_a_tarball_is_told_what_to_do():
    with pytest.raises(RuntimeUnavailableError, match="--from"):
        builds.fitting(builds.Host({"ID": "alpine"}, "x86_64", ()))


@pytest.mark.parametrize(
    ("host", "build"),
    [
        (({"ID": "fedora", "VERSION_ID": "43"}, "x86_64", (2, 42)), "x86_64_AlmaLinux10"),
        (({"ID": "fedora", "VERSION_ID": "39"}, "x86_64", (2, 38)), "x86_64_AlmaLinux9"),
        (({"ID": "arch"}, "x86_64", (2, 44), False), "x86_64_v2_AlmaLinux10"),
        (({"ID": "linuxmint", "ID_LIKE": "debian"}, "x86_64", (2, 36)), "x86_64_Debian12"),
        (({"ID": "ubuntu", "VERSION_ID": "25.10"}, "x86_64", (2, 42)), "x86_64_Ubuntu24"),
        (({"ID": "sles", "VERSION_ID": "15.5"}, "x86_64", (2, 31)), "x86_64_SLES15SP5"),
        (({"ID": "debian", "VERSION_ID": "12"}, "aarch64", (2, 36)), "aarch64_AlmaLinux9"),
    ],
)
def test_a_distribution_without_a_build_gets_the_nearest_that_runs(host, build):
    assert builds.fitting(builds.Host(*host))[0] == build


def test_the_default_download_is_checked(mirror, cli):
    publish(mirror, b"anything", checksum="0" * 64)
    assert "wrong checksum" in cli("run", "true", code=125).stderr
    assert cached() == []


@pytest.mark.parametrize("sums", [None, f"{'0' * 64}  another.tar.gz\n"], ids=["none", "unlisted"])
def test_the_official_site_must_publish_a_checksum(sums, mirror, monkeypatch):
    data = archive(member("README"))
    path = publish(mirror, data, checksum=False)
    if sums:
        mirror.files[f"{path.rpartition('/')[0]}/sha256sum.txt"] = sums.encode()
    with pytest.raises(RuntimeUnavailableError, match="holds no HTCondor"):  # a mirror need not
        install(version="25.0")
    monkeypatch.setattr(tarball, "SITE", mirror.url)
    with pytest.raises(RuntimeUnavailableError, match="no published checksum"):
        install(version="25.0")
    with pytest.raises(RuntimeUnavailableError, match="holds no HTCondor"):
        install(version="25.0", sha256=hashlib.sha256(data).hexdigest())
    assert cached() == []


def test_a_tarball_serves_a_head_and_url_transfers(official, mirror, new_pool):
    entry = install(origin=str(official))
    assert not os.path.lexists(entry.directory / "etc/blah.config")
    mirror.files["/data"] = b"fetched"
    pool = new_pool(runtime=entry.name, listen="127.0.0.1").start()
    job = shell_job(
        "cat data", should_transfer_files="YES", transfer_input_files=f"{mirror.url}/data"
    )
    assert pool.submit(job).wait(PATIENCE)[0].stdout == "fetched"


def cache_23():
    marker = '{"format": 1, "version": "23.9.6", "source": "apt, stable", "installed_at": 1}'
    write(cache.directory() / "apt-23.9.6/runtime.json", marker)
    for file in ("sbin/condor_master", "lib/libcondor_utils_23_9_6.so"):
        write(cache.directory() / "apt-23.9.6/usr" / file, "")


def test_an_install_that_is_left_with_23_says_why(cli, monkeypatch):
    monkeypatch.setenv("PERSONALPOOL_OFFLINE", "1")
    cache_23()
    done = cli("runtime", "install")
    assert done.stdout == "apt-23.9.6\n"
    assert "23.9.6 is to be had, which upstream no longer supports" in done.stderr
    for source in fetch.DOWNLOADS:
        assert f"{source.label}: PERSONALPOOL_OFFLINE forbids downloads." in done.stderr


def test_an_install_does_not_stop_at_a_cached_23(mirror, official):
    cache_23()
    path = publish(mirror, official.read_bytes())
    assert install().source == mirror.url + path


def test_an_unsupported_package_comes_after_the_tarball_and_with_a_warning(monkeypatch, caplog):
    write("old/usr/lib/libcondor_utils_23_4_0.so", "")
    old = cache.Entry("apt-23.4.0", "23.4.0", "apt, noble", 0, Path("old"))

    def find(package, suites, scratch, acceptable=lambda version: True):
        if not acceptable(old.version):
            raise RuntimeUnavailableError("it has only 23.4.0")

    monkeypatch.setattr(apt, "find", find)
    monkeypatch.setattr(apt_suites, "nearest_first", list)
    monkeypatch.setattr("personalpool.install.fetch._from_apt", lambda offer: old)
    with caplog.at_level(logging.WARNING):
        assert sources.first(fetch.DOWNLOADS) == old.runtime
    assert "no longer supports" in caplog.text
    assert "a recent version through apt: it has only 23.4.0" in caplog.text


@pytest.mark.parametrize("origins", [True, False])
def test_a_ppa_is_never_the_mirror(origins):
    def target(uri, suite, origin):
        return apt_suites.Target(uri, suite, "main", origin if origins else "")

    ppa = target("http://ppa.invalid/someone/ppa/ubuntu/", "noble", "LP-PPA-someone")
    vendor = target("http://vendor.invalid/ubuntu/", "noble", "Vendor")
    own = [target("http://near.invalid/", suite, "Ubuntu") for suite in ("noble", "noble-updates")]
    assert apt_suites.own_mirror([ppa, vendor, *own], "ubuntu", ["noble"]) == own[0].uri
    assert apt_suites.own_mirror([ppa], "ubuntu", ["noble"]) is None


@pytest.mark.skipif(not Path("/usr/bin/apt-get").exists(), reason="needs apt")
def test_a_suite_is_read_with_its_pockets(monkeypatch):
    monkeypatch.delenv("PERSONALPOOL_MIRROR")
    mine = [("http://a.invalid/", "stable"), ("http://b.invalid/", "stable-security")]
    targets = [apt_suites.Target(uri, suite, "main", "") for uri, suite in mine]
    monkeypatch.setattr(apt_suites, "_targets", lambda: targets)
    assert [tuple(line.split()[2:4]) for line in apt_suites.named("stable").lines] == [
        mine[0],
        ("http://a.invalid/", "stable-updates"),
        mine[1],
    ]


@pytest.mark.parametrize("missing", [404, 403])
def test_the_newest_of_a_series_is_checked_against_its_releases_list(missing, mirror):
    mirror.missing = missing
    data = archive(member("condor-25.0.13-1-x86_64_Debian12-stripped/README"))
    name = publish(mirror, data, checksum=False).rpartition("/")[2].replace("-", "-25.0.13-", 1)
    for digest, words in (
        ("0" * 64, "wrong checksum"),
        (hashlib.sha256(data).hexdigest(), "holds no"),
    ):
        mirror.files["/25.0/25.0.13/release/sha256sum.txt"] = f"{digest}  {name}\n".encode()
        with pytest.raises(RuntimeUnavailableError, match=words):
            install(version="25.0")


@pytest.mark.parametrize(
    ("day", "major"),
    [("2020-01-01", 25), ("2027-08-31", 25), ("2027-09-01", 26), ("2029-01-01", 27)],
)
def test_what_upstream_supports_follows_the_date(day, major):
    with freezegun.freeze_time(day):
        assert versions.oldest_supported() == major


def test_a_newer_series_is_tried_and_treated_like_the_newest_known(mirror, monkeypatch):
    abilities = (versions.is_recent, versions.has_channel_binding, versions.can_pretend_disk)
    assert [able("26.0.1") for able in abilities] == [True] * 3
    monkeypatch.setattr(versions, "oldest_supported", lambda: 26)
    path = publish(mirror, archive(member("README")), checksum=False)
    for series in ("25.0", "26.0"):
        mirror.files[path.replace("25.0", series)] = mirror.files[path]
        with pytest.raises(RuntimeUnavailableError, match="holds no HTCondor"), cache.locked():
            fetch.default_tarball()
        assert mirror.served[-1].startswith(f"/{series}/")
