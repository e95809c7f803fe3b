"""Bytes into tables, labelled records, texts and configs. No JAX."""
