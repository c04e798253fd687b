"""The keeper: the small process that is `condor_master`'s parent.

It imports little, and all of it before the master starts. So a pool outlives the installation
that started it, such as a virtual environment that is rebuilt.
"""
