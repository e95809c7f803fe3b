"""Faster forms of the operations that XLA runs slowly on a CPU."""
