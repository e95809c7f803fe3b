"""Measurements of speed and of interval coverage. Run each as `python -m benchmarks.NAME`."""
