"""What a micro-batch costs, and what its gradient needs."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from jaxpriv.compute import devices
from jaxpriv.language import lora
from jaxpriv.language.scoring.vocabulary import Statistics, add_rows, head_weight, no_rows, predict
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
    hidden, head, targets = network.hidden(variables, part), head_weight(variables), part.targets.ravel()
    if network.trains_head:
        logits = _logits(hidden.astype(network.products), head)
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets)
    return _log_total(hidden.astype(network.products), head, network.tile) - (hidden * head[targets]).sum(axis=1)


def divergence_from_base(network: Network, variables: lora.Variables, part: Pool) -> jax.Array:
    """KL(base ‖ adapted model) at the counted tokens."""
    models = [variables, {"params": variables["params"], "lora": {}}]
    hidden = [network.hidden(each, part) for each in models]
    found = predict(models, hidden, jnp.asarray(part.targets).ravel(), network.tile)
    return jnp.sum(part.weights.ravel() * found[1]["divergence"])


def _logits(hidden: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.einsum("tw,vw->tv", hidden, rows.astype(hidden.dtype), preferred_element_type=jnp.float32)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _log_total(hidden: jax.Array, head: jax.Array, tile: int) -> jax.Array:
    """The log-sum-exp of each token's logits under a frozen head."""
    return _with_slope(hidden, head, tile)[0]


def _with_slope(hidden: jax.Array, head: jax.Array, tile: int) -> tuple[jax.Array, jax.Array]:
    """The slope is the mean of the head's rows under the softmax, so one pass gives it and no logits are kept."""
    tile = min(tile, len(head))

    def add(sums: Statistics, start: jax.Array) -> tuple[Statistics, None]:
        # The last tile reaches back into the one before it, and leaves those rows out.
        first = jnp.minimum(start, len(head) - tile)
        rows = jax.lax.dynamic_slice_in_dim(head, first, tile).astype(hidden.dtype)
        logits = jnp.where((first + jnp.arange(tile) >= start)[None], _logits(hidden, rows), -jnp.inf)
        return add_rows(sums, logits, rows), None

    sums = jax.lax.scan(add, no_rows(hidden), jnp.arange(0, len(head), tile))[0]
    return (sums["top"] + jnp.log(sums["total"]))[:, 0], (sums["rows"] / sums["total"]).astype(hidden.dtype)


_log_total.defvjp(_with_slope, lambda _, slope, change: ((change[:, None] * slope).astype(slope.dtype), None))
