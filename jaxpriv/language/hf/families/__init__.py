"""A family of checkpoints is a reader of its config and a table of its names."""
