"""The audit of a PEFT adapter that classifies texts: tuned like an adapter, and attacked like a classifier."""
