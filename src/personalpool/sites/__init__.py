"""Checking work for a site, rehearsing it on a pool that behaves like one, and capturing one."""
