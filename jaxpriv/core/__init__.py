"""Protocols and transforms that the JAX side shares."""
