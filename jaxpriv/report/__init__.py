"""A report, and its JSON, page and plots."""
