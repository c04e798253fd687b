"""Describing jobs, one row for each."""
