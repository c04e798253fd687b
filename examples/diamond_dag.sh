#!/bin/sh
# A diamond DAG with HTCondor's own tools.
#
#     pool exec --temp -- sh diamond_dag.sh
set -e

cat > node.sub <<'END'
executable = /bin/sh
arguments = "-c '$(script)'"
output = $(JOB).out
queue
END

cat > diamond.dag <<'END'
JOB top node.sub
JOB left node.sub
JOB right node.sub
JOB bottom node.sub
VARS top script="echo 6"
VARS left script="expr `cat top.out` + 4"
VARS right script="expr `cat top.out` + 26"
VARS bottom script="expr `cat left.out` + `cat right.out`"
PARENT top CHILD left right
PARENT left right CHILD bottom
END

condor_submit_dag -force diamond.dag >&2
condor_wait -wait 120 diamond.dag.dagman.log >&2
cat bottom.out
