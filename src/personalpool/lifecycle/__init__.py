"""A pool's directory, config and logs, and what they say about it."""
