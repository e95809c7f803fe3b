"""What the attacks measure on a tuned language model and its base."""
