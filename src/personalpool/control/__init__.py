"""The one way to start, stop and delete a pool."""
