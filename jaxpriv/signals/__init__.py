"""What was measured on each model, stored or imported."""
