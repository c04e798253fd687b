"""`pool debug`. A *visit* is a copy of a job that runs a shell in place of the job's program."""
