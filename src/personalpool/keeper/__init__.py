"""The keeper: the small process that is `condor_master`'s parent.

A start and a stop are in supervisor.py and shutdown.py. All that it does besides is in chores.py.

It imports little, and all of it before the master starts. So a pool outlives the installation
that started it, such as a virtual environment that is rebuilt.
"""
