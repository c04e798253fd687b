"""`pool capture`: a profile of a real site."""
