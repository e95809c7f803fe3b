"""Findings, limits, checks and rules: numbers in, a decision out."""
