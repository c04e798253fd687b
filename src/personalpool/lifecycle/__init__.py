"""Starting, watching and stopping the daemons."""
