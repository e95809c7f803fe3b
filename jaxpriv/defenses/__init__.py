"""Training defences, one a file. Each has `Settings`, and `method(settings, course)` for the loop."""
