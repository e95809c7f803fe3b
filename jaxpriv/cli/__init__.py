"""Flags in; progress, summary and exit codes out."""
