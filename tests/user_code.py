"""What a user might bring."""

import flax.linen as nn
import jax
import optax
from flax import nnx


class Linen(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.8)(nn.Dense(32)(x.reshape(len(x), -1)))
        return nn.Dense(self.num_classes)(nn.Dropout(0.1, deterministic=not train)(nn.relu(x)))


class ModeAsField(nn.Module):
    num_classes: int
    deterministic: bool = False

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.num_classes)(nn.Dropout(0.3, deterministic=self.deterministic)(x.reshape(len(x), -1)))


class Nnx(nnx.Module):
    def __init__(self, num_classes, rngs, inputs=12):
        self.layers = nnx.List([nnx.Linear(inputs, 32, rngs=rngs), nnx.Linear(32, num_classes, rngs=rngs)])
        self.norm = nnx.BatchNorm(32, momentum=0.8, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x):
        return self.layers[1](self.dropout(nnx.relu(self.norm(self.layers[0](x.reshape(len(x), -1))))))


def optimizer(steps):
    return optax.adamw(optax.cosine_decay_schedule(0.03, steps))


def loss(outputs, labels):
    return optax.softmax_cross_entropy_with_integer_labels(outputs, labels).mean()


def augment(key, batch):
    return batch + 0.05 * jax.random.normal(key, batch.shape)
