"""A small convolutional network: 3x3 convolutions, each with 2x2 max-pooling, then one hidden layer."""

from dataclasses import dataclass

import flax.linen as nn
import jax

from jaxpriv.errors import require
from jaxpriv.models.images import as_images


@dataclass(frozen=True)
class Settings:
    channels: tuple[int, ...] = (32, 64)
    hidden: int = 128

    def __post_init__(self) -> None:
        require(self.channels and min(self.channels) > 0, "channels must list at least one width above 0.")
        require(self.hidden > 0, "hidden must be above 0.")


class Network(nn.Module):
    settings: Settings
    num_classes: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = as_images(x, smallest=2 ** len(self.settings.channels))
        for width in self.settings.channels:
            # Pooling before ReLU gives the same result from a quarter of the work.
            x = nn.relu(_max_pool(nn.Conv(width, (3, 3))(x)))
        x = nn.relu(nn.Dense(self.settings.hidden)(x.reshape(len(x), -1)))
        return nn.Dense(self.num_classes)(x)


def _max_pool(x: jax.Array) -> jax.Array:
    """As a reshape, because the gradient of `nn.max_pool` is slow on CPU."""
    batch, rows, columns, channels = x.shape
    x = x[:, : rows // 2 * 2, : columns // 2 * 2]
    return x.reshape(batch, rows // 2, 2, columns // 2, 2, channels).max(axis=(2, 4))
