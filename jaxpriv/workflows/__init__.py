"""One function per command, the same that a notebook calls."""
