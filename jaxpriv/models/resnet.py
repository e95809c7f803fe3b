"""ResNet-18 in its form for CIFAR: a 3x3 stem and no first pooling (He et al., arXiv 1512.03385)."""

import math
from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax

from jaxpriv.errors import require
from jaxpriv.models.images import as_images


@dataclass(frozen=True)
class Settings:
    norm: Literal["batch", "group"] = "batch"
    width: int = 64

    def __post_init__(self) -> None:
        require(self.width > 0, "width must be above 0.")


class Network(nn.Module):
    settings: Settings
    num_classes: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def convolve(x: jax.Array, width: int, size: int, stride: int) -> jax.Array:
            x = nn.Conv(
                width, (size, size), stride, size // 2, use_bias=False, kernel_init=nn.initializers.he_normal()
            )(x)
            if self.settings.norm == "group":
                return nn.GroupNorm(num_groups=math.gcd(width, 32), epsilon=1e-5)(x)
            return nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)

        x = nn.relu(convolve(as_images(x), self.settings.width, 3, 1))
        for stage in range(4):
            width = self.settings.width * 2**stage
            for stride in (2 if stage else 1, 1):
                branch = convolve(nn.relu(convolve(x, width, 3, stride)), width, 3, 1)
                x = nn.relu(branch + (convolve(x, width, 1, stride) if stride > 1 else x))
        return nn.Dense(self.num_classes)(x.mean(axis=(1, 2)))
