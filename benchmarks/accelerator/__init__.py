"""`make accelerator`: each job on the default device, checked against the CPU and timed."""
