"""The transformer, LoRA, Hugging Face's formats, scoring and generation."""
