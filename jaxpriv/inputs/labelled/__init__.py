"""A classifier's labelled records, and who trains on which of them."""
