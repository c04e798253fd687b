"""Running one command as a job, in the manner of `subprocess.run`."""
