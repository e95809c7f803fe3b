# The remedies for the adapter of agnews-tune.yaml. Run with `jaxpriv defend`, which adds "fewer epochs".
base: distilbert/distilgpt2
data: {source: ag_news.jsonl, limit: 2200, holdout: 0.68, auxiliary: 0.045}
lora: &lora {rank: 16, alpha: 32, dropout: 0.05}
train: &train {epochs: 3, batch_size: 16, learning_rate: 1.0e-3, max_tokens: 24}
controls: true
compare:
  dropout: {lora: {<<: *lora, dropout: 0.85}}
  without up: {lora: {<<: *lora, exclude: [up]}}
  weight decay: {train: {<<: *train, weight_decay: 0.1}}
  dp_sgd: {defense: {name: dp_sgd, epsilon: 8}, train: {<<: *train, batch_size: 64, learning_rate: 2.0e-3}}
  cwrf: {cwrf: {rate: 0.03, score_steps: 20, epochs: 1}}
