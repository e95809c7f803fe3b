# LoRA-Leak's remedies and CWRF, on few records. Run with `jaxpriv defend`, which adds "fewer epochs".
base: distilbert/distilgpt2
data: {source: ag_news.jsonl, limit: 400, holdout: 0.6, auxiliary: 0.1}
lora: &lora {rank: 16, alpha: 32, dropout: 0.05}
train: &train {epochs: 3, batch_size: 16, learning_rate: 1.0e-3, max_tokens: 24}
shadows: {count: 2}    # also for the entries that fail without them
controls: true
compare:
  dropout: {lora: {<<: *lora, dropout: 0.85}}
  without up: {lora: {<<: *lora, exclude: [up]}}
  weight decay: {train: {<<: *train, weight_decay: 0.1}}
  cwrf: {cwrf: {rate: 0.03, score_steps: 10, epochs: 1}}
