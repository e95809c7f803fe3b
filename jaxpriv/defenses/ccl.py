"""The convex-concave loss (Liu et al., arXiv 2402.05453), which spreads the members' losses out."""

import math
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp

from jaxpriv.errors import require


@dataclass(frozen=True)
class Settings:
    """`alpha` is the weight of the cross-entropy, so 1 is no defence."""

    alpha: float = 0.5
    kind: Literal["exp", "quadratic"] = "exp"
    scale: float = 1.0

    def __post_init__(self) -> None:
        require(0 <= self.alpha <= 1, f"alpha is {self.alpha}. It must be from 0 to 1.")
        require(0 < self.scale < math.inf, f"scale is {self.scale}. It must be above 0.")


def loss(cross_entropy: jax.Array, settings: Settings) -> jax.Array:
    """From the cross-entropy of each record or token. It may be negative."""
    p = jnp.exp(-cross_entropy)
    concave = -(jnp.exp(p) if settings.kind == "exp" else p + p**2 / 2)
    return settings.scale * (settings.alpha * cross_entropy + (1 - settings.alpha) * concave)
