"""Rehearsal: running work on a throw-away pool that behaves like a site, and judging it."""
