"""Forward passes over texts, into the signals of each token."""
