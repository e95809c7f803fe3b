"""One function for each command, the same that a notebook calls: read, run, write."""
