"""jaxpriv beside the best plain PyTorch for each job. `python -m benchmarks.speed` prints the table."""
