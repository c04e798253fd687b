"""`PoolSpec`, and its rendering as config. Nothing here starts a process or writes a file."""
