"""The audit and the defence of a classifier, each from its config to its report."""
