# The weight scores of one ViT, sized for a laptop: no shadows, few epochs, and small batches for the scores.
# Run with `jaxpriv weights`. docs/results.md says how to make the file.
data: {source: cifar10-6000.npz, scale: standard}
model: {name: vit}
train: {epochs: 12, batch_size: 64, optimizer: adamw, learning_rate: 5.0e-4, schedule: cosine, warmup_epochs: 1}
shadows: {count: 0}
cwrf: {score_batch_size: 64}
weights: {sparsities: [], ablations: false}
attacks: {names: [loss]}
