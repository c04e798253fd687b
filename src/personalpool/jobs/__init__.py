"""Submitting jobs, waiting for them, and explaining why they do not run."""
