"""Records, and who trains on which of them."""
