"""The head: the one place where hidden states become logits, for scoring, tuning and generation."""

from dataclasses import dataclass, field, replace

import chex
import jax
import jax.numpy as jnp

from jaxpriv.language import lora


def soft_cap(logits: jax.Array, cap: float | None) -> jax.Array:
    """Bends them smoothly, so that they stay between -cap and cap."""
    return logits if cap is None else cap * jnp.tanh(logits / cap)


@dataclass(frozen=True, kw_only=True)
class LogitMap:
    """What a family does to each logit after the head's product. By default, nothing.

    It may be any differentiable function of one logit, such as soft-capping. Every pass applies it, and takes its
    derivative where it needs one.

    Attributes:
        scale: Multiplies every logit.
        cap: The size at which it is then soft-capped.
    """

    scale: float = 1.0
    cap: float | None = None

    def __call__(self, products: jax.Array) -> jax.Array:
        return soft_cap(products * self.scale, self.cap)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Head:
    """A model's head, or the part of it that gives some of the vocabulary. `Architecture.head` makes one.

    Attributes:
        weight: [vocabulary, width]. The embeddings, if the head is tied to them.
        bias: [vocabulary], or None.
        factors: The head's LoRA (see `lora.py`), which is empty if it has none.
        logit_map: Applied last.
    """

    weight: jax.Array
    bias: jax.Array | None
    factors: lora.Factors
    logit_map: LogitMap = field(metadata={"static": True})

    @property
    def vocabulary(self) -> int:
        return len(self.weight)

    @property
    def is_one_matrix(self) -> bool:
        """Whether `products` is the hidden states times `weight`, with nothing added."""
        return self.bias is None and not self.factors

    @property
    def is_plain(self) -> bool:
        """Whether the same holds for `logits`."""
        return self.is_one_matrix and self.logit_map == LogitMap()

    def logits(self, hidden: jax.Array) -> jax.Array:
        """[tokens, vocabulary] in float32, from [tokens, width]. The product is taken in the type of `hidden`."""
        return self.logit_map(self.products(hidden))

    def products(self, hidden: jax.Array) -> jax.Array:
        """The logits before `logit_map`."""
        chex.assert_shape(hidden, (None, self.weight.shape[1]))
        return lora.linear(hidden, self.weight, self.bias, self.factors, result_type=jnp.float32)

    def logit_of(self, hidden: jax.Array, tokens: jax.Array) -> jax.Array:
        """[tokens]: one logit for each hidden state, without the rest. The head must be one matrix."""
        assert self.is_one_matrix
        return self.logit_map((hidden * self.weight[tokens]).sum(axis=1))

    def tile(self, first: jax.Array, size: int) -> "Head":
        """The head for the `size` tokens of the vocabulary that start at `first`."""

        def rows(values: jax.Array) -> jax.Array:
            return jax.lax.dynamic_slice_in_dim(values, first, size)

        factors = {name: rows(values) if name in lora.PER_OUTPUT else values for name, values in self.factors.items()}
        bias = None if self.bias is None else rows(self.bias)
        return replace(self, weight=rows(self.weight), bias=bias, factors=factors)
