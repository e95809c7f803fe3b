"""RelaxLoss (Chen, Yu and Fritz, arXiv 2207.05801): holds the training loss near a target, away from 0."""

import math
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp

from jaxpriv.compute.model import as_logits, cross_entropy
from jaxpriv.errors import require
from jaxpriv.training.method import LossMethod, TrainingSetup


@dataclass(frozen=True)
class Settings:
    """`alpha` is the target loss, and `upper` caps the true class's share of a flattened label."""

    alpha: float | None = None
    upper: float = 1.0
    variant: Literal["image", "image_stop_gradient", "tabular"] = "image"

    def __post_init__(self) -> None:
        require(self.alpha is not None, "relaxloss needs alpha, the training loss to stay near. Try 0.8.")
        require(0 < (self.alpha or 0) < math.inf, f"alpha is {self.alpha}. It must be above 0.")
        require(0 < self.upper <= 1, f"upper is {self.upper}. It must be above 0, and at most 1.")


def loss(logits: jax.Array, labels: jax.Array, epoch: jax.Array, settings: Settings) -> jax.Array:
    """One value for the batch. Below the target, even epochs climb back to it, and odd ones flatten the outputs."""
    losses = cross_entropy(logits, labels)
    log_p = jax.nn.log_softmax(logits)
    classes = logits.shape[1]
    true_share = jnp.minimum(jnp.exp(-losses), settings.upper)[:, None]
    soft = jnp.where(jax.nn.one_hot(labels, classes, dtype=bool), true_share, (1 - true_share) / (classes - 1))
    if settings.variant == "image_stop_gradient":
        soft = jax.lax.stop_gradient(soft)
    flattening = -(soft * log_p).sum(axis=1)
    if settings.variant != "tabular":
        misclassified = logits.argmax(axis=1) != labels
        flattening = misclassified * flattening - losses
    mean = losses.mean()
    target = settings.alpha or 0
    return jnp.where(epoch % 2 == 0, jnp.abs(mean - target), jnp.where(mean > target, mean, flattening.mean()))


def method(settings: Settings, setup: TrainingSetup) -> LossMethod:
    def at_step(outputs: jax.Array, labels: jax.Array, step: jax.Array) -> jax.Array:
        # The epoch of the batch's middle, which rounding cannot push over a boundary.
        epoch = jnp.floor((step + 0.5) * (setup.batch_size / setup.members))
        return loss(as_logits(outputs), labels, epoch, settings)

    return LossMethod(setup, at_step)
