# Which of a classifier's weights carry its leak? Run it with: jaxpriv weights THIS_FILE --out runs/weights
# It runs as it is, on built-in digits. Paths start at this file. To switch a key on, remove its "# ".
# All keys are in jaxpriv's docs/config.md.
seed: 0

data:
  source: digits            # Yours: an .npz with x and y, a CSV table, a folder of images, or tfds:NAME.
  # scale: standard         # Gives each column mean 0 and spread 1, which most tables need.

# Built in are mlp, cnn, resnet18 and vit. For your own Flax module, write {factory: "my_models:build"}.
model: {name: mlp, hidden: [256, 128]}

train: {epochs: 30, batch_size: 64, optimizer: adam, learning_rate: 1.0e-3}

shadows:
  count: 16                 # Models for each pruning and ablation: an even number.

cwrf:
  rate: 0.03                # The share of the weights that counts as leaking most.
  # per_example: true       # Takes each record's absolute gradient, so that records cannot cancel.
  # score_steps: 30

weights:
  sparsities: [0.5, 0.9]    # The shares to prune. Each is audited.
  ablations: true           # Also audits zeroing the selected weights, tuning only them, and CWRF.

# A defence for the ablations' fine-tuning.
# defense: {name: relaxloss, alpha: 0.8}
