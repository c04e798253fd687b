"""A site's machines: how they are described, and how a job is matched to them."""

from pathlib import Path

import pytest

from personalpool import OptionError, PersonalPool, check, rehearse
from personalpool.sites.check import checking
from personalpool.spec import profiles

from support import PATIENCE
from support.work import fill, write


def machine_ads(**options):
    pool = PersonalPool.temporary(**options, use_config=False)
    try:
        return checking.site_of(pool.initialize()).machines
    finally:
        pool.stop()


def test_the_check_judges_against_what_the_startds_advertise():
    names = ["Arch", "OSGVO_OS_STRING", "OpSysMajorVer", "Microarch", "Cpus", "Memory", "GPUs"]
    with PersonalPool.temporary(profile="ospool", cpus=3, gpus="2xT4") as pool:
        lines = pool.run_command(["condor_status", "-af:t", *names]).stdout.splitlines()
        judged = [
            "\t".join(str(ad.eval(name)) for name in names)
            for ad in checking.site_of(pool).machines
        ]
    assert sorted(lines) == sorted(judged)
    assert "X86_64\tRHEL 8\t8\tx86_64-v3\t3\t524288\t2" in lines


@pytest.mark.parametrize("site", ["ospool", "chtc", "cern"])
def test_a_sites_machines_are_a_profile_that_a_user_could_have_written(site):
    Path("mine.toml").write_text(profiles.machines_file(site).read_text())
    shipped = machine_ads(profile=site)
    assert len(shipped) == 3
    assert list(map(str, machine_ads(profile="mine.toml"))) == list(map(str, shipped))


def test_a_config_file_has_the_kinds_of_the_site_that_it_includes():
    Path("mine.conf").write_text("include profile : chtc\nPERSONALPOOL_GPU_MODELS = 4xA40\n")
    kinds = [(ad.eval("OpSysMajorVer"), ad.eval("GPUs")) for ad in machine_ads(profile="mine.conf")]
    assert kinds == [(9, 4), (8, 4), (10, 4)]


def test_the_gpus_option_replaces_those_of_every_kind():
    assert [ad.eval("GPUs") for ad in machine_ads(profile="cern", gpus=0)] == [0, 0, 0]


def test_kinds_that_are_counted_in_the_config_are_refused():
    with pytest.raises(OptionError, match=r"\[machines.el8\]"):
        machine_ads(profile="site", config={"PERSONALPOOL_MACHINES": 2})


def test_a_request_for_a_resource_that_no_machine_has_does_not_pass():
    report = rehearse(write("true", "request_licenses = 2"), profile="chtc", timeout=PATIENCE)
    [finding] = report.findings
    assert (report.verdict, finding.text) == ("fail", "request_licenses = 2")


@pytest.mark.parametrize(("amount", "rules"), [(2, []), (1, ["unlisted-size"])])
def test_a_resource_that_the_profile_has_is_counted(amount, rules):
    config = {"MACHINE_RESOURCE_licenses": amount}
    report = check(write("true", "request_licenses = 2"), config=config)
    assert report.passed
    assert [warning.rule for warning in report.warnings] == rules


KINDS = {
    "wide": {"cpus": 8, "memory": "1G", "disk": "2G", "attributes": {"HasStaging": True}},
    "deep": {"cpus": 1, "memory": "8G", "gpus": "1xT4"},
}


@pytest.mark.parametrize(
    ("lines", "rule", "set_aside"),
    [
        ("request_cpus = 9", "unlisted-size", "9 cpus"),
        ("request_cpus = 8\nrequest_memory = 8GB", "unlisted-size", "The request for 8"),
        ("request_cpus = 8\nrequest_disk = 8GB", "unlisted-size", "The request for 8"),
        ("request_gpus = 1\ngpus_minimum_capability = 9.0", "unlisted-gpu", "Capability >= 9"),
        ("request_gpus = 2\nrequire_gpus = DriverVersion >= 13", "unlisted-size", "2 gpus"),
    ],
)
def test_a_job_that_wants_an_unlisted_machine_is_warned_and_runs(lines, rule, set_aside):
    report = rehearse(write("true", lines), machines=KINDS, timeout=PATIENCE)
    assert (report.verdict, report.counts["succeeded"]) == ("pass", 1)
    assert [warning.rule for warning in report.warnings] == [rule]
    assert set_aside in " ".join(report.unchecked)


def test_a_job_that_outgrows_a_lowered_request_is_not_known_to_fail():
    file = write(fill(300, "sleep 20"), "request_memory = 1GB")
    report = rehearse(file, memory="128M", timeout=PATIENCE)
    assert (report.verdict, report.findings[0].kind) == ("unknown", "memory")


def test_an_attribute_of_ones_own_machines_is_only_an_example():
    report = check(write("true", "requirements = HasStaging == false"), machines=KINDS)
    assert report.passed
    assert "HasStaging" in " ".join(report.unchecked)


def test_a_rehearsal_drops_only_the_clause_that_it_names():
    # Only the kinds with RHEL 9 have this Microarch, of which the profile knows too little.
    lines = 'requirements = Microarch == "x86_64-v4" && OSGVO_OS_STRING == "RHEL 8"'
    report = rehearse(write("true", lines), profile="ospool", timeout=PATIENCE)
    assert [result.machine for result in report.results] == ["el8"]
    [line] = [line for line in report.unchecked if line.startswith("The requirement")]
    assert "Microarch" in line
