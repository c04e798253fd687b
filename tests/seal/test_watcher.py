"""Programs under the seal, with no daemon. The right answer is what they do without it."""
# ruff: noqa: E501

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from personalpool.seal import plan as plans
from personalpool.sites.rehearse import outputs
from personalpool.sites.rehearse.workspace import Workspace
from personalpool.system import processes

from support import PATIENCE, write
from support.destruction import fingerprint
from support.kernels import as_in_docker, without_landlock
from support.work import PERL

LARGE = 3 * 2**20
# Root would pass the modes of files.
AS_A_USER = ["unshare", "--map-user=1", "--map-group=1"] if os.geteuid() == 0 else []
KERNELS = {"namespaces": without_landlock, "landlock": as_in_docker}
# $W is the work's directory. Each script runs with it as "." and as its absolute path.
SCRIPTS = {
    "reads": "cat $W/a.txt $W/link $W/whole/d/deep.txt; cksum <$W/large; wc -c <$W/large; test -x $W/run.sh && $W/run.sh; cat $W/gone || echo no",
    "lists": "cd $W; find . -type f -size +1M; find . -type l | sort; stat -c '%n %s %a %Y %F' a.txt large link; readlink link; ls results",
    "writes": "echo 1 >>$W/large; echo 2 >$W/a.txt; echo 3 >$W/link; truncate -s 2 $W/results/old; printf x | dd of=$W/whole/d/deep.txt conv=notrunc status=none",
    "deletes": "rmdir $W/results || echo full; rm -r $W/results $W/link; mkdir $W/results; ls $W/results; rm $W/whole; mkdir $W/whole; ls $W/whole",
    "moves": "mv $W/results $W/moved; mv $W/large $W/moved/; mv $W/run.sh $W/a.txt; ln $W/moved/old $W/hard; echo more >>$W/hard; cat $W/moved/old; ls $W/results || echo gone",
    "copies": "cp -a $W/results $W/again; cp $W/large $W/second; tar -C $W -cf $W/all.tar results a.txt; mkdir $W/x; tar -C $W/x -xf $W/all.tar; rm $W/all.tar; gzip -n $W/a.txt; sed -i s/o/0/ $W/results/old",
    "modes": "umask 027; mkdir $W/new; echo >$W/new/f; chmod 600 $W/a.txt; chmod -R go-r $W/results; touch -d 2001-01-01 $W/large; stat -c %Y $W/large; set -C; (echo >$W/run.sh) || echo kept",
    "enters what it made": "mkdir -p $W/new/deeper && cd $W/new/deeper && cp ../../run.sh mine.sh && ./mine.sh && cat ../../a.txt >here && cd .. && mkdir b && cd b && touch c",
    "enters it again and again": "mkdir $W/new; for n in $(seq 300); do cd $W/new; cd $START; done",
    "moves out of the copy": "mv $W/large $W/results $TMPDIR; ln $W/a.txt $TMPDIR; cd $TMPDIR; cksum large a.txt results/d/*",
    "archives": "find $W/results -type d -mtime +30 | wc -l; tar -C $W -cf - results | tar -tf - | sort",
    "read-only directory": "cat $W/closed/in; touch $W/closed/new; rm -f $W/closed/in; chmod u+w $W/closed; touch $W/closed/later",
    "pipes": "mkfifo $W/pipe; cat $W/a.txt >$W/pipe & cat $W/pipe; wait; rm $W/pipe",
    "temporary files": 'd=$(mktemp -d -p /tmp); cd $d; echo 1 >f; cat $d/f; cd /; rm -r $d; echo 2 >/dev/shm/$$.sealed; cat /dev/shm/$$.sealed >/dev/stdout; rm /dev/shm/$$.sealed',
    "children that end meanwhile": "for n in $(seq 150); do true & test -e $W/a.txt || echo lost; done; wait",
    "python": f"cd $W; {sys.executable} -c \"import shutil, os, sqlite3; shutil.copytree('results', 'r2'); shutil.rmtree('results'); db = sqlite3.connect('x.db'); db.execute('create table t (a)'); db.close(); os.remove('x.db'); print(sorted(os.listdir()))\"",
}  # fmt: skip
# The last lines of each script. They show the whole tree as the script has left it.
LISTING = "cd $START; find . -printf '%p %y %m\\n' | sort; find . -type f | sort | xargs cksum"


def make_work(folder):
    for name in ("a.txt", "results/old", "results/d/deep.txt", "closed/in"):
        write(folder / name, f"the old {name}\n")
    write(folder / "run.sh", "#!/bin/sh\necho ran\n").chmod(0o755)
    (folder / "large").write_bytes(bytes(range(256)) * (LARGE // 256))
    (folder / "link").symlink_to("results/old")
    (folder / "whole").symlink_to(folder / "results")
    (folder / "closed").chmod(0o555)
    for name in ("a.txt", "large", "link", "results/d"):
        os.utime(folder / name, (1e9, 1e9), follow_symlinks=False)
    return folder


@pytest.fixture
def work(tmp_path):
    return make_work(tmp_path.resolve() / "real" / "work")


@pytest.fixture
def workspace(tmp_path, work):
    root = str(tmp_path.resolve() / "pool")
    os.mkdir(root)
    stand_ins = {"/no-such-site/me": str(work / "results")}
    direct = [root, *plans.SYSTEM_DIRECTORIES, sys.base_prefix]
    workspace = Workspace(plans.SealPlan(root, [str(work)], direct, stand_ins, [], [], False, ""))
    workspace.open(str(work))
    return workspace


@pytest.fixture(params=KERNELS)
def sealed(request, workspace, work):
    """Runs a script in the copy of the work, and checks that no real file has changed."""

    def run(script, **variables):
        watcher = processes.python_command("personalpool.seal.watcher", workspace.plan.root)
        before = fingerprint(work.parent)
        done = shell(
            [*AS_A_USER, *KERNELS[request.param](watcher)],
            script,
            workspace.path_of(work),
            variables,
        )
        assert fingerprint(work.parent) == before
        return done

    return run


def shell(wrapper, script, cwd, variables):
    env = {"PATH": os.defpath, "START": str(cwd), "LC_ALL": "C", **variables}
    env |= {"PYTHONPATH": processes.PACKAGES}
    command = [*wrapper, "/bin/sh", "-c", script]
    return subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, timeout=PATIENCE
    )


def attempts(workspace):
    return {(each.kind, each.target) for each in plans.read_attempts(workspace.plan.root)}


@pytest.mark.parametrize("is_absolute", [False, True])
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_does_in_the_copy_what_it_would_do_to_real_files(
    name, is_absolute, sealed, workspace, work, tmp_path
):
    script, twin = f"({SCRIPTS[name]}); {LISTING}", make_work(tmp_path / "twin")
    (tmp_path / "tmp").mkdir()
    variables = {"W": str(twin) if is_absolute else ".", "TMPDIR": str(tmp_path / "tmp")}
    expected = shell(AS_A_USER, script, twin, variables)
    temp = plans.temp_dir(workspace.plan.root)
    found = sealed(script, W=str(work) if is_absolute else ".", TMPDIR=temp)
    assert found.stdout == expected.stdout, found.stderr
    assert len(found.stderr.splitlines()) == len(expected.stderr.splitlines()), found.stderr


def test_only_what_is_written_is_copied(sealed, workspace, work):
    sealed(f"cksum large {work}/large; ls -lR; mv large moved; cksum moved")
    sizes = [path.lstat().st_size for path in Path(workspace.root).rglob("*") if not path.is_dir()]
    assert max(sizes) < 1000


def test_the_changes_are_those_of_a_real_run(sealed, workspace, work, monkeypatch):
    sealed(
        "./run.sh; cksum large; ls -R; mv large big; echo >a.txt; echo >new; rm -r results/d; chmod 0 link"
    )
    monkeypatch.chdir(work)
    changes = outputs.find_changes(workspace)
    assert changes.made == [f"{work}/a.txt", f"{work}/new"]
    assert changes.real_files == {
        "a.txt": "replaced",
        "large": "moved to big",
        "results/d/": "deleted",
        "results/old": "given another mode",
    }


def test_a_write_anywhere_else_is_refused_and_named(sealed, workspace, work):
    other = write(work.parent / "other/file", "real")
    by_descriptor = f"{PERL} -e 'open F, shift; chmod 0, *F or die'"
    ways = ["echo >", "rm", "chmod 0", "touch", "truncate -s0", "mv a.txt", by_descriptor]
    assert sealed("".join(f"{way} {other} && echo did; " for way in ways)).stdout == ""
    assert attempts(workspace) == {(plans.REFUSED_WRITE, str(other))}


def test_what_would_change_nothing_is_not_named(sealed, workspace, work):
    sealed(f"mkdir -p {work.parent}; rm -f {work.parent}/gone; echo >/dev/null")
    assert attempts(workspace) == set()


def test_the_kernel_refuses_a_write_that_the_watcher_cannot_follow(sealed, work):
    other = write(work.parent / "other", "real")
    assert sealed(f"exec 3<{other}; echo lost >/proc/$$/fd/3").returncode != 0


def test_what_the_watcher_cannot_do_for_a_program_is_named(sealed, workspace, work):
    bind = "import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])"
    script = f"cp /bin/sh mine; echo '#!{work}/mine' >script; chmod +x script; ./script"
    sealed(f"{script}; cd {work}; {sys.executable} -c '{bind}' socket")
    assert {target for kind, target in attempts(workspace) if kind == plans.UNSUPPORTED} == {
        f"the interpreter {work}/mine, which it made",
        "a socket at socket",
    }


def test_a_stand_in_is_at_the_sites_path(sealed):
    script = (
        "cd /no-such-site/me; cat old; mkdir -p /no-such-site/me/a/b; rm old; ls $START/results"
    )
    done = sealed(script)
    assert (done.stdout, done.stderr) == ("the old results/old\na\nd\n", "")


def test_programs_reach_each_other_and_no_other_server(sealed, workspace, work):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as service:
        port = server.getsockname()[1]
        service.bind("service")
        service.listen()
        program = write(
            work / "reach.py",
            f"""
import socket
own = socket.create_server(("127.0.0.1", 0))
for family, kind, address in [
    (socket.AF_INET, socket.SOCK_STREAM, own.getsockname()),
    (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", {port})),
    (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", {port})),
    (socket.AF_UNIX, socket.SOCK_STREAM, {os.path.abspath("service")!r}),
]:
    client = socket.socket(family, kind)
    try:
        client.sendto(b"hi", address) if kind == socket.SOCK_DGRAM else client.connect(address)
        print("reached")
    except OSError:
        print("refused")
""",
        )
        assert sealed(f"{sys.executable} {program}").stdout.split() == ["reached", *["refused"] * 3]
    targets = {target for kind, target in attempts(workspace) if kind == plans.CONNECTION}
    assert targets == {f"127.0.0.1:{port}", os.path.abspath("service")}


def test_the_watcher_ends_as_its_command_does(sealed):
    assert [sealed(script).returncode for script in ("exit 3", "kill -KILL $$")] == [3, -9]
