"""HTCondor itself: finding it, fetching it, and calling its tools and bindings."""
