"""Models that transformers and PEFT run. Everything here needs the extra `torch`."""
