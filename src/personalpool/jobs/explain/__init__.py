"""Why a job waits or failed. `reasons` has the data, and `words` makes English of it."""
