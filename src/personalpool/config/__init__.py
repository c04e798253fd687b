"""Settings to text. Nothing here starts a process or writes a file."""
