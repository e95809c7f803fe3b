"""The audit and the tuning of a language model, each from its inputs to its report."""
