# A small CNN on CIFAR-10 images, sized for a laptop. docs/results.md says how to make the file.
data: {source: cifar10.npz}
model: {name: cnn, channels: [32, 64], hidden: 128}
train: {epochs: 30, batch_size: 128, optimizer: adam, learning_rate: 1.0e-3, augment: [mirror]}
shadows: {count: 8}
canaries: {count: 200}
