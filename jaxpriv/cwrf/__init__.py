"""Score, rewind, freeze, fine-tune (Fang and Kim, arXiv 2603.13186)."""
