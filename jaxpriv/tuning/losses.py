"""What a micro-batch costs, and what its gradient needs."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxpriv.compute import devices
from jaxpriv.language import lora
from jaxpriv.language.scoring.vocabulary import predict, token_losses
from jaxpriv.language.transformer import Architecture, Transformer
from jaxpriv.tuning.batches import Pool


class Npo(NamedTuple):
    """`retain` is the weight of the cross-entropy on what is to be kept."""

    beta: float
    retain: float


@dataclass(frozen=True)
class Network:
    """All that decides which program is compiled, besides the shapes.

    `tile` is how many rows of the head are multiplied at once.
    """

    architecture: Architecture
    remat: bool
    products: str
    dropout: bool
    trains_head: bool
    npo: Npo | None = None
    mesh: Mesh | None = None
    tile: int = field(default_factory=lambda: 1024 if devices.on_cpu() else 8192)

    def hidden(self, variables: lora.Variables, part: Pool) -> Any:
        model = Transformer(self.architecture, self.remat, self.products)
        return model.apply(variables, part.ids, part.positions, part.segments)


def cross_entropy(network: Network, variables: lora.Variables, part: Pool) -> jax.Array:
    return jnp.sum(part.weights.ravel() * _token_losses(network, variables, part))


def negative_preference(network: Network, variables: lora.Variables, part: Pool) -> jax.Array:
    """NPO (Zhang et al., arXiv 2404.05868) on the examples that have a reference, and cross-entropy on the others."""
    assert network.npo
    (beta, retain), unlearnt = network.npo, ~jnp.isnan(part.references)
    # Both are [rows, length, slots].
    weights = part.weights[..., None] * jax.nn.one_hot(part.segments - 1, unlearnt.shape[1])
    losses = jnp.where(weights > 0, _token_losses(network, variables, part).reshape(*part.ids.shape, 1), 0)
    ratios = -losses.sum(axis=1) - jnp.nan_to_num(part.references)
    forgetting = weights.max(axis=1) * 2 / beta * jax.nn.softplus(beta * ratios)
    return jnp.where(unlearnt, forgetting, retain * (weights * losses).sum(axis=1)).sum()


def _token_losses(network: Network, variables: lora.Variables, part: Pool) -> jax.Array:
    return token_losses(
        network.architecture.head(variables),
        network.hidden(variables, part),
        jnp.ravel(part.targets),
        tile=network.tile,
        products=network.products,
        frozen_head=not network.trains_head,
    )


def divergence_from_base(network: Network, variables: lora.Variables, part: Pool) -> jax.Array:
    """KL(base ‖ adapted model) at the counted tokens."""
    models = [variables, {"params": variables["params"], "lora": {}}]
    hidden = [network.hidden(each, part) for each in models]
    heads = [network.architecture.head(each) for each in models]
    _, base = predict(heads, hidden, jnp.ravel(part.targets), network.tile)
    return jnp.sum(part.weights.ravel() * base.divergence)
