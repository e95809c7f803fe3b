"""Training and measuring many models, and reusing what is stored."""
