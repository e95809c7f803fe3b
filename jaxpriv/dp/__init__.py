"""What DP-SGD proves, from its settings alone. It needs no JAX."""
