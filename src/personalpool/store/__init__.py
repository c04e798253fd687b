"""A pool's directory, and the files that are kept in it."""
