"""Text records: their files, layouts, split and tokens. No JAX."""
