"""A language model's records: their files, layouts and split."""
