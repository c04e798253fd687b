"""The seal of a rehearsal. Its programs run on their own, on the standard library alone.

The kernel lets the sealed processes write only in the pool's directory (`confinement`). A watcher
answers their system calls (`watcher`): it shows them a working copy in place of the user's files
(`file_calls`), and refuses their connections (`network`). The watcher is confined too, so that no
mistake of its own can change a real file. It also writes down what the work does (`recorder`).
"""
