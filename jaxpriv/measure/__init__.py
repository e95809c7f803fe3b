"""From weights and records to signals."""
