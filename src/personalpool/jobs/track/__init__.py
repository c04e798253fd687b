"""Knowing each job's state: a follower feeds a ledger from the schedd."""
