# The defences on a small CNN, sized for a laptop. Run with `jaxpriv defend`. docs/results.md says how to make the file.
data: {source: cifar10-6000.npz}
model: {name: cnn, channels: [16, 32], hidden: 64}
train: {epochs: 20, batch_size: 64, optimizer: adam, learning_rate: 2.0e-3}
shadows: {count: 8}
canaries: {count: 200}
attacks: {names: [loss, lira_online, lira_offline, rmia_online, rmia_offline, base_online]}
compare:
  plain: {}
  cwrf: {cwrf: {rate: 0.03}}
  relaxloss: {defense: &relaxloss {name: relaxloss, alpha: 1.0}}
  relaxloss+cwrf: {defense: *relaxloss, cwrf: {rate: 0.03}}
  relaxloss+cwrf, rate 0: {defense: *relaxloss, cwrf: {rate: 0}}
  relaxloss+cwrf, random mask: {defense: *relaxloss, cwrf: {rate: 0.03, mask: random}}
  hamp: {defense: &hamp {name: hamp}}
  hamp+cwrf: {defense: *hamp, cwrf: {rate: 0.03}}
  ccl: {defense: &ccl {name: ccl, alpha: 0.01}}
  ccl+cwrf: {defense: *ccl, cwrf: {rate: 0.03}}
  dp_sgd:
    defense: &dp {name: dp_sgd, epsilon: 8}
    train: {epochs: 20, batch_size: 256, optimizer: adam, learning_rate: 4.0e-3}
  dp_sgd+cwrf: {defense: *dp, cwrf: {rate: 0.03, batch_size: 256, learning_rate: 4.0e-3}}
