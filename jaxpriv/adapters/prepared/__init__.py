"""Records that are split and planted for any trainer, and their part in the audit."""
