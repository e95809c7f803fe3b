"""Tuning the reference models of an audit in PyTorch. Everything here needs the extra `torch`."""
