# Weight scores, pruning and CWRF's ablations. docs/results.md says where to get the data. Run with:
#   jaxpriv weights configs/location30-weights.yaml --set data.source=/path/to/location30.npz --out runs/weights
data: {source: location30.npz}
model: {name: mlp, hidden: [256, 128]}
train: {epochs: 30, batch_size: 64, optimizer: adam, learning_rate: 1.0e-3}
shadows: {count: 16}
defense: {name: relaxloss, alpha: 0.8}
cwrf: {rate: 0.03}
weights: {sparsities: [0.5, 0.9]}
