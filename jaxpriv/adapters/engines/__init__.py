"""Who computes an audit's scores: JAX, or transformers and PEFT."""
