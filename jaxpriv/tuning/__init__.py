"""Tuning language models: LoRA, soft prompts and all weights, with their defences."""
