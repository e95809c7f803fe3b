"""Measurements of a tuned language model and its base on texts."""
