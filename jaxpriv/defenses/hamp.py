"""HAMP (Chen and Pattabiraman, arXiv 2307.01610): high-entropy labels, and outputs that keep only their order."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special

from jaxpriv.compute.model import as_logits
from jaxpriv.errors import require
from jaxpriv.training.method import LossMethod, TrainingSetup


@dataclass(frozen=True)
class Settings:
    """`gamma` is a soft label's share of the greatest entropy, and `alpha` the reward for the output's entropy."""

    gamma: float = 0.95
    alpha: float = 0.001
    output_step: bool = False

    def __post_init__(self) -> None:
        require(0 < self.gamma < 1, f"gamma is {self.gamma}. It must lie between 0 and 1.")
        require(0 <= self.alpha < math.inf, f"alpha is {self.alpha}. It must be a finite number, 0 or more.")


def true_class_share(classes: int, gamma: float) -> float:
    """What a soft label gives its true class, so that its entropy is `gamma` of the greatest."""

    def excess(share: float) -> float:
        entropy = special.entr(share) + special.entr(1 - share) + (1 - share) * math.log(classes - 1)
        return entropy - gamma * math.log(classes)

    return optimize.brentq(excess, 1 / classes, 1)


def loss(logits: jax.Array, labels: jax.Array, settings: Settings) -> jax.Array:
    """[records]. The divergence is averaged over the classes, as the published values of `alpha` assume."""
    classes = logits.shape[1]
    log_p = jax.nn.log_softmax(logits)
    share = true_class_share(classes, settings.gamma)
    soft = jnp.where(jax.nn.one_hot(labels, classes, dtype=bool), share, (1 - share) / (classes - 1))
    divergence = (jax.scipy.special.xlogy(soft, soft) - soft * log_p).mean(axis=1)
    return divergence + settings.alpha * (jnp.exp(log_p) * log_p).sum(axis=1)


def method(settings: Settings, setup: TrainingSetup) -> LossMethod:
    return LossMethod(setup, lambda outputs, labels, step: loss(as_logits(outputs), labels, settings))


def output_step(logits: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """`donors`, the logits of random inputs, rearranged into the order of `logits`. Both are [..., K]."""
    values = -np.sort(-donors, axis=-1)
    # A tie at the top could change the label.
    values[..., 0] = np.maximum(values[..., 0], np.nextafter(values[..., 1], np.inf))
    masked = np.empty_like(values)
    np.put_along_axis(masked, np.argsort(-logits, axis=-1, kind="stable"), values, axis=-1)
    return masked
