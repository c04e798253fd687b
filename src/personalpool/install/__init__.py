"""Finding, fetching and relocating a runtime, which is one installation of HTCondor."""
