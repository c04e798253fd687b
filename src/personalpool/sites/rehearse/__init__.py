"""`rehearse`: one sealed run of a piece of work, and the verdict on it."""
