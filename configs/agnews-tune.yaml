# One adapter, sized for a laptop. Run with `jaxpriv tune`. docs/results.md says how to make the file.
base: distilbert/distilgpt2
data: {source: ag_news.jsonl, limit: 2200, holdout: 0.68, auxiliary: 0.045}
lora: {rank: 16, alpha: 32, dropout: 0.05}
train: {epochs: 3, batch_size: 16, learning_rate: 1.0e-3, max_tokens: 24}
merged: true
