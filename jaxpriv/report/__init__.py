"""A report and its sections, as JSON, CSV, a page, plots and a summary."""
