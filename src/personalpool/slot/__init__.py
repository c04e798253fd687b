"""Programs that the startd and the starter run. They start with each job, so they load little."""
