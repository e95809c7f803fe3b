# Location30 (Shokri et al., 2017). docs/results.md says where to get it. Run with:
#   jaxpriv audit configs/location30.yaml --set data.source=/path/to/location30.npz --out runs/location30
data: {source: location30.npz}
model: {name: mlp, hidden: [256, 128]}
train: {epochs: 30, batch_size: 64, optimizer: adam, learning_rate: 1.0e-3}
shadows: {count: 16}
