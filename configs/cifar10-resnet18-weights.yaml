# The weight scores of one ResNet-18, sized for a laptop: no shadows, few epochs, and small batches for the scores.
# Run with `jaxpriv weights`. docs/results.md says how to make the file.
data: {source: cifar10-6000.npz}
model: {name: resnet18}
train: {epochs: 8, batch_size: 64, optimizer: sgd, learning_rate: 0.02, weight_decay: 5.0e-4, schedule: cosine, warmup_epochs: 1}
shadows: {count: 0}
cwrf: {score_batch_size: 64}
weights: {sparsities: [], ablations: false}
attacks: {names: [loss]}
