# Ways to adapt, on the records of agnews-tune.yaml. Run with `jaxpriv defend`, which adds "fewer epochs".
base: distilbert/distilgpt2
data: {source: ag_news.jsonl, limit: 2200, holdout: 0.68, auxiliary: 0.045}
train: &train {epochs: 3, batch_size: 16, learning_rate: 1.0e-3, max_tokens: 24}
shadows: {count: 2}    # also for the entries that fail without them
compare:
  lora: {}
  soft prompt: {method: soft_prompt, prompt: {tokens: 10}, train: {<<: *train, learning_rate: 3.0e-2}}
  in context: {method: in_context, prompt: {examples: 8}}
  dp_sgd: {defense: {name: dp_sgd, epsilon: 8}, train: {<<: *train, batch_size: 64, learning_rate: 2.0e-3}}
