"""Built-in architectures, and adapters for any Flax module."""
