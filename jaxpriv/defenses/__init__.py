"""Training defences, one a file. `catalog.py` lists them, and says what a new one needs."""
