# ViT on CINIC-10, for `jaxpriv defend` on accelerators. See docs/defending.md before you run it.
data: {source: cinic10, split: train, scale: standard}
model: {name: vit}
train: {epochs: 100, batch_size: 128, optimizer: adamw, learning_rate: 1.0e-3, weight_decay: 0.05, schedule: cosine,
        warmup_epochs: 5, augment: [crop, mirror]}
shadows: {count: 64}
canaries: {count: 500}
controls: true
compare:
  plain: {}
  cwrf: {cwrf: {rate: 0.03}}
  relaxloss: {defense: &relaxloss {name: relaxloss, alpha: 1.0}}
  relaxloss+cwrf: {defense: *relaxloss, cwrf: {rate: 0.03}}
  hamp: {defense: &hamp {name: hamp, gamma: 0.95, alpha: 0.001}}
  hamp+cwrf: {defense: *hamp, cwrf: {rate: 0.03}}
  ccl: {defense: &ccl {name: ccl, alpha: 0.5}}
  ccl+cwrf: {defense: *ccl, cwrf: {rate: 0.03}}
  dp_sgd:
    train: {epochs: 100, batch_size: 2048, optimizer: adam, learning_rate: 2.0e-3, augment: [crop, mirror]}
    defense: &dp {name: dp_sgd, epsilon: 8}
  dp_sgd+cwrf:
    defense: *dp
    cwrf: {rate: 0.03, batch_size: 2048, learning_rate: 2.0e-3}
