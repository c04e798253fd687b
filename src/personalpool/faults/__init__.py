"""Failures on demand: daemons that are away or frozen, and users with few rights."""
