from pathlib import Path

import pytest

from personalpool import PersonalPool

from support import PATIENCE, shell_job, write


def test_up_status_down(cli, left, home):
    assert cli.json("status", code=3)["state"] == "UNINITIALIZED"
    up = cli("up")
    assert up.stdout == ""
    assert all(word in up.stderr for word in ("schedd", "startd", "is ready", "pool run"))
    assert "already up" in cli("up").stderr
    status = cli.json("status")
    assert (status["name"], status["dir"]) == ("default", f"{home}/.condor/personal")
    assert (status["state"], status["healthy"], status["restarts"]) == ("READY", True, 0)
    assert "condor_master" in left()[status["pid"]]
    assert "by SIGTERM" in cli("down").stderr
    assert not left()
    assert "already down" in cli("down").stderr
    assert cli.json("status", code=3)["state"] == "STOPPED"


def test_a_named_pool_remembers_its_options_runtime_and_queue(cli, monkeypatch):
    cli("up", "-n", "x", "--cpus", "5", "--memory", "3 GiB", "--set", "COLOUR=red")
    with PersonalPool.attach(name="x") as pool:
        pool.submit(shell_job("true", hold=True))
    monkeypatch.delenv("PERSONALPOOL_RUNTIME")
    status = cli.json("up", "-n", "x")
    [slot] = status["slots"]
    assert (slot["cpus"], slot["memory_mb"], status["jobs"]["held"]) == (5, 3072, 1)
    assert cli("config", "colour", "-n", "x").stdout == "COLOUR = red  # config\n"


def test_other_options_are_never_ignored(cli):
    cli("up", "--cpus", "5")
    refusal = cli("up", "--cpus", "6", "--set", "A=1", code=1).stderr
    assert all(part in refusal for part in ("cpus: 5 now, 6 asked", "A: not set", "pool restart"))
    assert cli.json("restart", "--cpus", "6")["slots"][0]["cpus"] == 6
    cli("up", "--cpus", "6")
    cli("restart", "--reset")
    assert "HTCondor's default" in cli("config", "NUM_CPUS").stdout


def test_a_restart_with_bad_config_does_not_cost_the_pool(cli):
    pid = cli.json("up")["pid"]
    cli("restart", "--config", write("bad.conf", "this is no setting\n"), code=1)
    cli("restart", "--set", "SCHEDD=/no/such", code=1)
    assert cli.json("status")["pid"] == pid
    assert "old options" in cli("restart", "--set", "SCHEDD=/bin/false", code=1).stderr
    assert cli.json("status")["healthy"]


def test_a_config_file_from_windows(cli):
    Path("my.conf").write_bytes(b"\xef\xbb\xbfnum_cpus = 7\r\nmemory = 700")
    [slot] = cli.json("up", "--config", "my.conf")["slots"]
    assert (slot["cpus"], slot["memory_mb"]) == (7, 700)


def test_ls_and_down_all(cli, left):
    assert cli.json("ls") == []
    cli("up")
    cli("up", "-n", "x", "--cpus", "5")
    assert [(pool["name"], pool["state"]) for pool in cli.json("ls")] == [
        ("default", "READY"),
        ("x", "READY"),
    ]
    assert "1 (5 cpus)" in cli("ls").stdout.splitlines()[2]
    cli("down", "--all")
    assert not left()


def test_rm_needs_force_for_a_pool_that_is_running_or_has_jobs(cli, home, left):
    cli("up")
    assert "is running" in cli("rm", code=1).stderr
    cli("submit", write("job.sub", "executable = /bin/true\nhold = true\nqueue\n"))
    cli("down")
    assert "has 1 job" in cli("rm", code=1).stderr
    cli("up")
    cli("rm", "--force")
    assert (left(), list((home / ".condor").iterdir())) == ({}, [])


@pytest.mark.parametrize(("answer", "code"), [("n", 1), ("y", 0)])
def test_rm_asks_on_a_terminal(answer, code, cli, home):
    cli("up")
    terminal = cli.on_terminal("rm")
    terminal.read("Delete it?")
    terminal.file.write(f"{answer}\n".encode())
    assert terminal.child.wait(PATIENCE) == code
    assert (home / ".condor/personal").exists() == (answer == "n")


def test_rm_deletes_only_what_the_product_made(cli):
    notes = write("project/notes.txt", "mine")
    assert "not a pool" in cli("rm", "--force", "-d", "project", code=1).stderr
    PersonalPool("project", use_config=False).initialize()
    cli("rm", "-d", "project")
    assert list(notes.parent.iterdir()) == [notes]


@pytest.mark.parametrize(
    "args",
    [
        *("up -n ../x", "up --memory lots", "up --ttl soon", "up --set A", "up --port 99999"),
        *("up --config nowhere", "up --listen everywhere", "up -n a -d b", "down --all -n a"),
        *(
            "env --shell csh",
            "exec --cpus 2 true",
            "run",
            "runtime install --version x",
            "sideways",
        ),
    ],
)
def test_usage_errors_exit_2(args, cli, home):
    done = cli(*args.split(), code=2)
    assert (done.stdout, (home / ".condor").exists()) == ("", False)
    assert done.stderr


def test_ls_lists_only_the_pool_that_is_named(cli):
    for name in ("default", "x"):
        PersonalPool(name=name, use_config=False).initialize()
    for name in ("default", "x"):
        assert [pool["name"] for pool in cli.json("ls", "-n", name)] == [name]


def test_variables_choose_the_pool_and_flags_win(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PERSONALPOOL_NAME", "x")
    assert cli.json("status", code=3)["name"] == "x"
    assert cli.json("status", "-n", "y", code=3)["name"] == "y"
    monkeypatch.setenv("PERSONALPOOL_DIR", "here")
    assert "both set" in cli("status", code=2).stderr
    monkeypatch.delenv("PERSONALPOOL_NAME")
    assert cli.json("status", code=3)["dir"] == f"{tmp_path}/here"


def test_a_bare_command_says_when_the_shell_points_at_another_pool(cli, monkeypatch):
    other = PersonalPool(name="x", use_config=False).initialize()
    monkeypatch.setenv("CONDOR_CONFIG", str(other.config_file))
    bare = cli("status", code=3)
    assert (bare.stdout.split()[0], "add `-n x`" in bare.stderr) == ("default", True)
    assert cli("status", "-n", "x", code=3).stderr == ""
