from support import PATIENCE, lines, write


def test_a_dag_that_names_another_installations_dagman_runs_with_the_pools(personal_pool):
    other = write("env/bin/condor_dagman", "#!/bin/sh\nexit 1\n")
    write("node.sh", "#!/bin/sh\necho ran >> runs\n")
    write("node.sub", "executable = node.sh\nqueue\n")
    write("a.dag", "JOB A node.sub\n")
    personal_pool.run_command(["condor_submit_dag", "-dagman", other, "a.dag"], check=True)
    assert [job.succeeded for job in personal_pool.jobs().wait(PATIENCE)] == [True, True]
    assert lines("runs") == ["ran"]
