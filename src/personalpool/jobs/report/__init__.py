"""Describing jobs: a row for each, a summary of all, and a page."""
