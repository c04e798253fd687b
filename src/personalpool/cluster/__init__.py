"""More machines: tickets, heads and workers."""
