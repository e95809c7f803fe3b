# Every defence, with and without CWRF, and CWRF's controls. docs/results.md says where to get the data. Run with:
#   jaxpriv defend configs/location30-defend.yaml --set data.source=/path/to/location30.npz --out runs/defend
data: {source: location30.npz}
model: {name: mlp, hidden: [256, 128]}
train: {epochs: 30, batch_size: 64, optimizer: adam, learning_rate: 1.0e-3}
shadows: {count: 16}
controls: true
compare:
  plain: {}
  cwrf: {cwrf: {rate: 0.03}}
  relaxloss: {defense: &relaxloss {name: relaxloss, alpha: 0.8}}
  relaxloss+cwrf: {defense: *relaxloss, cwrf: {rate: 0.03}}
  hamp: {defense: &hamp {name: hamp}}
  hamp+cwrf: {defense: *hamp, cwrf: {rate: 0.03}}
  hamp, output step: {defense: {<<: *hamp, output_step: true}}
  ccl: {defense: &ccl {name: ccl, alpha: 0.01}}
  ccl+cwrf: {defense: *ccl, cwrf: {rate: 0.03}}
  dp_sgd:
    defense: &dp {name: dp_sgd, epsilon: 8}
    train: {epochs: 30, batch_size: 256, optimizer: adam, learning_rate: 6.0e-3}
  dp_sgd+cwrf: {defense: *dp, cwrf: {rate: 0.03, batch_size: 256, learning_rate: 6.0e-3}}
  relaxloss+cwrf, perturbed reference: {defense: *relaxloss, cwrf: {rate: 0.03, reference: perturbed}}
  relaxloss+cwrf, auto: {defense: *relaxloss, cwrf: {rate: auto, accuracy_budget: 0.08}}
