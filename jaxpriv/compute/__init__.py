"""Devices, processes, fingerprints and per-example gradients."""
