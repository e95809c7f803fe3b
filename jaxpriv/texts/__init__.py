"""A record as the text and tokens that a model was trained on. No JAX."""
