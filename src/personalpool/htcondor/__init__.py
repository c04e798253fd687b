"""Everything that talks to HTCondor: its daemons, tools, bindings and logs of jobs."""
