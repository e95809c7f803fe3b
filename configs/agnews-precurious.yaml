# The same tuning from an honest, a warmed-up and a lagging base. Run with `jaxpriv defend`.
# Each epoch is audited, so that the bases can be compared at equal perplexity as well as at equal epochs.
base: distilbert/distilgpt2
data: {source: ag_news.jsonl, limit: 600, holdout: 0.35, auxiliary: 0.3}
train: {epochs: 3, batch_size: 16, learning_rate: 5.0e-4, max_tokens: 24}
each_epoch: true
compare:
  honest: {}
  warmed up: {precurious: {variant: warm_up, epochs: 2}}
  lagging: {precurious: {variant: lagging, epochs: 2}}
