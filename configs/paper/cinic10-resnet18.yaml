# ResNet-18 on CINIC-10, for `jaxpriv defend` on accelerators. See docs/defending.md before you run it.
data: {source: cinic10, split: train, scale: standard}
model: {name: resnet18}
train: {epochs: 100, batch_size: 128, optimizer: sgd, learning_rate: 0.1, weight_decay: 5.0e-4, schedule: cosine,
        augment: [crop, mirror]}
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
    model: &group {name: resnet18, norm: group}
    train: {epochs: 100, batch_size: 2048, optimizer: sgd, learning_rate: 2.0, momentum: 0, augment: [crop, mirror]}
    defense: &dp {name: dp_sgd, epsilon: 8}
  dp_sgd+cwrf:
    model: *group
    defense: *dp
    cwrf: {rate: 0.03, batch_size: 2048, learning_rate: 0.2}
