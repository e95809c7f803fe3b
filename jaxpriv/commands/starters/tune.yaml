# Tunes a LoRA adapter on half of your records, and audits it. Run it with: jaxpriv tune THIS_FILE --out runs/tune
# Set base and data.source first. Paths start at this file. To switch a key on, remove its "# ".
# All keys are in jaxpriv's docs/config.md and docs/tuning.md.
seed: 0

base: distilbert/distilgpt2 # A public model: a hub name, or a folder.

data:
  source: records.jsonl     # Or CSV, Parquet or text. A record has text, prompt and completion, or messages.
  holdout: 0.5              # The share that is not tuned on, which the audit compares with.
  # fields: {text: body, group: user}    # If your fields have other names. A group is a person.
  # chat_template: template.jinja        # For messages, if the base has no template of its own.
  # limit: 2000             # Uses only so many records, for a first try.

lora:
  rank: 16
  alpha: 32
  dropout: 0.05
  # exclude: [up, gate]     # Modules that get no adapter.

train:
  epochs: 3                 # Fewer epochs leak less.
  batch_size: 16
  learning_rate: 1.0e-4
  max_tokens: 128           # Longer records are cut here.
  # accumulation: 4         # Updates of batch_size times this many records, in the same memory.

# Differential privacy, for each group if there are any, and otherwise for each record.
# defense: {name: dp_sgd, epsilon: 8}

# Also exports and audits every earlier epoch.
# each_epoch: true

# Also writes the base with the adapter merged in.
# merged: true

# What a pass must stay within. Each of max_tpr is TPR@FPR.
# limits: {max_auc: 0.6, max_tpr: [5%@1%, 1%@0.1%]}
