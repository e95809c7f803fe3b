"""Training: the compiled loop, the driver that calls it, and the recipes that a sweep runs."""
