"""A run's folder: its state, its report and its stored work."""
