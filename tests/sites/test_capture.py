"""A captured profile behaves as its pool does, and takes nothing private or powerful along."""

import re
from pathlib import Path

import pytest

from personalpool import JobUnmatchableError, PersonalPool, SubmitError, check
from personalpool.sites.capture import machines as captured_machines
from personalpool.sites.capture import policy as captured_policy

from support import PATIENCE, write

POLICY = """
PROJECTS = {"a", "b"}
JOB_TRANSFORM_NAMES = $(JOB_TRANSFORM_NAMES) Queue Mail
JOB_TRANSFORM_Queue @=end
REQUIREMENTS isString(Project)
SET Lane "$(MY.Project)"
@end
JOB_TRANSFORM_Mail = SET NotifyUser "admin@example.org"
SUBMIT_REQUIREMENT_NAMES = Project
SUBMIT_REQUIREMENT_Project = member(Lane ?: "", $(PROJECTS))
SUBMIT_REQUIREMENT_Project_REASON = "Name a project, or write to admin@example.org"
"""
MACHINES = {
    "cpu": {
        "cpus": 8,
        "memory": "4G",
        "count": 2,
        "attributes": {"HasStaging": True, "Rack": "r7"},
    },
    "gpu": {"cpus": 2, "memory": "16G", "gpus": "2xA40", "attributes": {"OpSysMajorVer": 8}},
}
JOBS = {
    '+Project = "z"': "refused",
    "request_cpus = 8\nrequirements = HasStaging": "ran",
    "request_cpus = 9": "unmatchable",
    "request_cpus = 8\nrequest_memory = 8G": "unmatchable",
    "request_gpus = 2\nrequire_gpus = Capability == 8.6\nrequirements = OpSysMajorVer == 8": "ran",
    "request_gpus = 1\nrequirements = HasStaging": "unmatchable",
}


def fate(pool, file):
    try:
        return pool.submit(file).wait(PATIENCE)[0].succeeded and "ran"
    except SubmitError:
        return "refused"
    except JobUnmatchableError:
        return "unmatchable"


def test_the_twin_takes_and_matches_the_same_jobs(cli):
    start = 'executable = /bin/true\n+Project = "a"\n'
    files = {
        write(f"{n}.sub", f"{start}{lines}\nqueue\n"): JOBS[lines] for n, lines in enumerate(JOBS)
    }
    with PersonalPool.temporary(raw_config=POLICY, machines=MACHINES) as site:
        assert {file: fate(site, file) for file in files} == files
        said = cli("capture", "-o", "twin.toml", env=site.env()).stderr
    text = Path("twin.toml").read_text()
    assert "Transform 2, which" in said
    assert [
        word for word in ("example.org", str(site.local_dir), "127.0.0.1", "r7") if word in text
    ] == []
    with PersonalPool.temporary(profile="twin.toml") as twin:
        assert {file: fate(twin, file) for file in files} == files
    for file, at_the_site in files.items():
        report = check(file, profile="twin.toml")
        assert report.passed == (at_the_site != "refused")
        assert bool(report.warnings or report.unchecked) == (at_the_site == "unmatchable")


@pytest.mark.parametrize(
    "transform",
    [
        "include : touch hacked |",
        "TRANSFORM x from touch hacked |",
        "SET A 1\n@end\nALLOW_WRITE = *",
        'SET PreCmd "touch"',
        "COPY Project Cmd",
        "COPY /(.*)/ Orig\\1",
        "SET $(MY.Name) 1",
        'SET A "$ENV(HOME)"',
        'SET A "$(SEC_PASSWORD)"',
        'SET A "$(INNOCENT)"',
        'SET A "10.1.2.3"',
        'SET A "flexlm01:27000"',
        'SET A "alice.smith"',
        'EVALSET A stringListMember("$(MY.Owner)", "alice,bob")',
        "if $(MY.Owner) == alice\nSET A 1\nendif",
        'SET A "ap.example.org"',
        'SET A "f00dfeedc0ffee42"',
        'REQUIREMENTS Owner == "alice"\nSET A 1',
        "if $(MY.ProjectName) == Manhattan\nSET A 1\nendif",
        'REQUIREMENTS ProjectName == "Smith_Lab"\nSET IsSmithLabJob true',
        "SET A 1 // for alice",
        "SET LicenseCode 4711",
        "SET A 48151623",
        'SET Requirements Lab == "smith"',
    ],
)
def test_a_transform_in_doubt_is_left_out(transform):
    settings = {"JOB_TRANSFORM_NAMES": "A", "JOB_TRANSFORM_A": transform, "INNOCENT": "/srv/keys"}
    config, left_out = captured_policy.choose(settings)
    assert (config, left_out[0].startswith("Transform 1, which")) == ({}, True)


@pytest.mark.parametrize(
    ("settings", "is_copied"),
    [
        ({"SUBMIT_ATTRS": "$(LIST)", "LIST": "Tier", "TIER": "1"}, True),
        (
            {"JOB_TRANSFORM_NAMES": "$(A)", "A": "$(B)", "B": "T", "JOB_TRANSFORM_T": "SET Tier 1"},
            True,
        ),
        ({"JOB_TRANSFORM_NAMES": "T", "JOB_TRANSFORM_T": "if defined X\nSET Tier 1\nendif"}, False),
    ],
)
def test_a_requirement_goes_with_a_transform_that_depends_on_macros(settings, is_copied):
    requirement = {"SUBMIT_REQUIREMENT_NAMES": "R", "SUBMIT_REQUIREMENT_R": "TARGET.Tier == 1"}
    config, _ = captured_policy.choose(settings | requirement)
    assert "SUBMIT_REQUIREMENT_Site1" in config if is_copied else not config
    assert ("JOB_TRANSFORM_Site1" in config) == is_copied


def test_rules_with_names_are_left_out_and_the_notes_do_not_have_them():
    config, notes = captured_policy.choose(
        {
            "JOB_TRANSFORM_NAMES": "ForSmith ForJones",
            "JOB_TRANSFORM_FORSMITH": 'REQUIREMENTS ProjectName == "Manhattan"\nSET Seat "abc12"',
            "JOB_TRANSFORM_FORJONES": 'REQUIREMENTS Owner == "jones"\nSET JobPrio 1',
            "SUBMIT_REQUIREMENT_NAMES": "NoMiller Length",
            "SUBMIT_REQUIREMENT_NOMILLER": 'stringListMember(Lab, "manhattan,miller")',
            "SUBMIT_REQUIREMENT_LENGTH": 'Length == "short" || RequestDisk < 20000000',
            "APPEND_REQUIREMENTS": 'Lab =!= "miller"',
        }
    )
    assert not re.search("(?i)smith|jones|manhattan|miller|abc12", str((config, notes)))
    assert config == {
        "SUBMIT_REQUIREMENT_NAMES": "$(SUBMIT_REQUIREMENT_NAMES) Site2",
        "SUBMIT_REQUIREMENT_Site2": 'Length == "short" || RequestDisk < 20000000',
    }


def test_a_machines_flag_that_is_called_after_a_project_is_left_out():
    names = captured_policy.names_in({"JOB_TRANSFORM_A": 'REQUIREMENTS Project == "Smith_Lab"'})
    slot = "Cpus = 1\nHasSmithLabData = true\nHasStaging = true\n"
    machines, _ = captured_machines.fold([slot], (), names.is_part_of)
    assert machines["kind1"]["attributes"] == {"HasStaging": True}


def test_many_slots_fold_into_few_kinds():
    slots = (
        f"Cpus = {n % 64}\nMemory = {9000 - n % 64}\nOpSysMajorVer = {8 + n % 2}\nHasTea = true\n"
        + "".join(f"HAS_{bit} = true\n" for bit in range(1, 9) if n >> bit & 1)
        for n in range(100_000)
    )
    machines, left_out = captured_machines.fold(slots, ())
    assert len(machines) <= 24
    kept = {
        (kind["attributes"]["OpSysMajorVer"], kind["attributes"]["HasTea"])
        for kind in machines.values()
    }
    assert kept == {(8, True), (9, True)}
    assert max(kind["cpus"] for kind in machines.values()) == 63
    assert {kind["cpus"] + kind["memory"] for kind in machines.values()} <= {9000, 9001}
    assert "HAS_" in left_out[2]


@pytest.mark.parametrize(
    ("requirement", "is_copied"),
    [
        ("isString(Lane)", True),
        ("TARGET.JobStatus == 1", True),
        ("MY.RecentLoad < 5", False),
        ("TotalRunningJobs < 5", False),
        ("IsOpen", False),
        ("TotalSubmitProcs < 5", False),
        ("Tier > 0", False),
        ("DoubleTier > 0", False),
        ("isString(MailTo)", False),
        ("RequestDisk > 5", False),
    ],
)
def test_a_requirement_is_copied_only_with_all_that_it_reads(requirement, is_copied):
    config, _ = captured_policy.choose(
        {
            "SUBMIT_ATTRS": "Lane",
            "LANE": '"slow"',
            "SCHEDD_ATTRS": "IsOpen",
            "EXTENDED_SUBMIT_COMMANDS": 'MailTo = "string"',
            "JOB_DEFAULT_REQUESTDISK": "$ENV(DISK)",
            "JOB_TRANSFORM_NAMES": "Old Double",
            "JOB_TRANSFORM_OLD": "[ set_Tier = 1; ]",
            "JOB_TRANSFORM_DOUBLE": "EVALSET DoubleTier 2 * Tier",
            "SUBMIT_REQUIREMENT_NAMES": "A",
            "SUBMIT_REQUIREMENT_A": requirement,
        }
    )
    assert ("SUBMIT_REQUIREMENT_Site1" in config) == is_copied


def test_a_check_lists_the_requirements_that_only_a_schedd_can_judge():
    config = """
JOB_TRANSFORM_NAMES = $(JOB_TRANSFORM_NAMES) Cores
JOB_TRANSFORM_Cores = EVALSET AllCores TotalSubmitProcs * RequestCpus
SUBMIT_REQUIREMENT_NAMES = Load Cores Small
SUBMIT_REQUIREMENT_Load = MY.TotalIdleJobs < 100
SUBMIT_REQUIREMENT_Cores = AllCores < 100
SUBMIT_REQUIREMENT_Small = JOB.RequestCpus < 2
"""
    report = check(write("job.sub", "executable = /bin/true\nqueue\n"), raw_config=config)
    assert report.passed
    assert re.findall(r"submit requirement (\w+)", str(report.unchecked)) == ["Load", "Cores"]


def test_a_gpu_keeps_its_true_figures():
    gpu = "Capability = 12.0; GlobalMemoryMb = 97000; MaxSupportedVersion = 13000"
    slot = f"Cpus = 4\nMemory = 4096\nDisk = 9000000\nGPUs = 1\nGPUs_GPU_1 = [ {gpu} ]\n"
    machines, _ = captured_machines.fold([slot], ())
    wish = "Capability == 12.0 && GlobalMemoryMb == 97000 && MaxSupportedVersion == 13000"
    job = f"executable = /bin/true\nrequest_gpus = 1\nrequire_gpus = {wish}\nqueue\n"
    report = check(write("job.sub", job), machines=machines)
    assert (report.findings, report.warnings) == ([], [])


def test_custom_resources_are_noted():
    slot = 'MachineResources = "Cpus Memory Disk Swap GPUs Seats"\nTotalSlotSeats = 3\n'
    assert captured_machines.custom_resources(slot) == {"Seats": 3}


def test_an_attribute_that_has_part_of_a_projects_name_is_left_out():
    config, _ = captured_policy.choose(
        {
            "JOB_TRANSFORM_NAMES": "A B",
            "JOB_TRANSFORM_A": 'REQUIREMENTS ProjectName == "Garcia_Memory_Lab"\nSET GarciaBoost 1',
            "JOB_TRANSFORM_B": "DEFAULT RequestMemory 512",
        }
    )
    assert "Garcia" not in str(config)
    assert config["JOB_TRANSFORM_Site2"] == "DEFAULT RequestMemory 512"
