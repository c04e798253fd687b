"""`check`: what is wrong with a piece of work, told without running it."""
