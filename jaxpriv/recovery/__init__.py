"""ReGap (Li et al., arXiv 2610.01365): whether fine-tuning brings back pairs that a model seems to have forgotten."""
