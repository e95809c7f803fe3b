"""ROC curves, confidence intervals, tests and bounds on ε, from arrays alone."""
