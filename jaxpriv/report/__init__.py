"""Findings, the verdict, and the files that hold them."""
