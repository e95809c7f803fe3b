"""YAML and `--set` into typed settings."""
