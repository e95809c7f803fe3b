"""Hugging Face checkpoints, PEFT adapters and tokenizers."""
