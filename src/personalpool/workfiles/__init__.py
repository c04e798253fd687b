"""The only code that reads a submit file or a DAG.

It finds statements and keeps their places, so that others can point at them and replace them. It
judges nothing: whether a file is valid, and what its macros come to, is for HTCondor to say.
"""
