"""ROC curves and their confidence intervals."""
