"""One transformer, with a switch for each way in which the checkpoint families differ.

Its variables are two collections. `params` holds the base's tensors, matrices as [out, in] and the layers' stacked
on a first axis; a tied head is left out. `lora`, if present, holds an adapter at the same paths (see `lora.py`).
Weights keep their stored type, and all arithmetic is in float32.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import linen as nn

from jaxpriv.models import lora

ACTIVATIONS: dict[str, Any] = {
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A transformer's sizes and switches.

    Attributes:
        embedding_width: If it differs from `width`, projections lead in and out.
        context: The most tokens that it can read.
        biased: The names of the linear modules that have a bias.
        fused: How one module's output holds queries, keys and values; None for three modules.
        order: Norms before each branch or after its sum, or both branches side by side.
        position_offset: The row of learned positions that the first token uses; None without them.
        frequencies: Of the rotary positions, one for each pair of entries that is rotated.
        attention_scales: One for each layer. By default 1 / sqrt(head_width).
        windows: How many tokens each layer attends to. By default all.
        masked: BERT's form: attention in both directions, token types, a norm on the embeddings, a small
            network before the head, and a bias after it.
    """

    vocabulary: int
    width: int
    embedding_width: int
    inner_width: int
    depth: int
    heads: int
    key_heads: int
    head_width: int
    context: int
    activation: str
    epsilon: float
    tied: bool
    biased: frozenset[str] = frozenset()
    norm: Literal["layer", "rms"] = "layer"
    fused: Literal["blocks", "heads"] | None = None
    order: Literal["pre", "post", "parallel"] = "pre"
    gated: bool = False
    final_norm: bool = True
    head_norms: bool = False
    position_offset: int | None = None
    frequencies: tuple[float, ...] = ()
    attention_scales: tuple[float, ...] = ()
    windows: tuple[int, ...] = ()
    masked: bool = False
    token_types: int = 0


class Linear(nn.Module):
    shape: tuple[int, int]
    biased: bool = False

    def setup(self) -> None:
        self.weight = self.param("weight", nn.initializers.normal(0.02), self.shape)
        self.bias = self.param("bias", nn.initializers.zeros, self.shape[:1]) if self.biased else None

    def __call__(self, x: jax.Array) -> jax.Array:
        return lora.linear(x, self.weight, self.bias, self.variables.get("lora"))

    def rows(self, ids: jax.Array) -> jax.Array:
        """As a table of embeddings."""
        return lora.lookup(ids, self.weight, self.variables.get("lora"))


class Bias(nn.Module):
    @nn.compact
    def __call__(self, size: int) -> jax.Array:
        return self.param("bias", nn.initializers.zeros, (size,))


class Norm(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def entrywise(name: str, start: Any) -> jax.Array:
            return jnp.broadcast_to(self.param(name, start, x.shape[-1:]).astype(x.dtype), x.shape)

        centred = self.architecture.norm == "layer"
        x = x - x.mean(-1, keepdims=True) if centred else x
        x = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + self.architecture.epsilon)
        x = x * entrywise("weight", nn.initializers.ones)
        return x + entrywise("bias", nn.initializers.zeros) if centred else x


class Layer(nn.Module):
    """Activations are [rows x length, width], which makes each linear module one plain matrix product."""

    architecture: Architecture

    @nn.compact
    def __call__(
        self, x: jax.Array, own: tuple[jax.Array, jax.Array], positions: jax.Array, segments: jax.Array
    ) -> tuple[jax.Array, None]:
        attend = partial(self._attend, scale=own[0], window=own[1], positions=positions, segments=segments)
        first, second = (Norm(self.architecture, name=name) for name in ("attention_norm", "mlp_norm"))
        if self.architecture.order == "parallel":
            return x + attend(first(x)) + self._mlp(second(x)), None
        if self.architecture.order == "post":
            x = first(x + attend(x))
            return second(x + self._mlp(x)), None
        x = x + attend(first(x))
        return x + self._mlp(second(x)), None

    def _linear(self, name: str, x: jax.Array, features: int) -> jax.Array:
        return Linear((features, x.shape[-1]), name in self.architecture.biased, name=name)(x)

    def _mlp(self, x: jax.Array) -> jax.Array:
        shape, activation = self.architecture, ACTIVATIONS[self.architecture.activation]
        inner = self._linear("up", x, shape.inner_width)
        inner = activation(self._linear("gate", x, shape.inner_width)) * inner if shape.gated else activation(inner)
        return self._linear("down", inner, shape.width)

    def _attend(
        self, x: jax.Array, *, scale: jax.Array, window: jax.Array, positions: jax.Array, segments: jax.Array
    ) -> jax.Array:
        shape = self.architecture
        query, key, value = (each.reshape(*positions.shape, -1, shape.head_width) for each in self._project(x))
        if shape.head_norms:
            query, key = Norm(shape, name="query_norm")(query), Norm(shape, name="key_norm")(key)
        if shape.frequencies:
            query, key = (_rotate(each, positions, shape.frequencies) for each in (query, key))
        visible = segments[:, :, None] == segments[:, None, :]
        if not shape.masked:
            distance = positions[:, :, None] - positions[:, None, :]
            visible &= (distance >= 0) & (distance < window)
        mixed = jax.nn.dot_product_attention(query * scale, key, value, mask=visible[:, None], scale=1.0)
        return self._linear("out", mixed.reshape(len(x), -1), shape.width)

    def _project(self, x: jax.Array) -> list[jax.Array]:
        shape = self.architecture
        if shape.fused is None:
            counts = {"query": shape.heads, "key": shape.key_heads, "value": shape.key_heads}
            return [self._linear(name, x, count * shape.head_width) for name, count in counts.items()]
        fused = self._linear("qkv", x, 3 * shape.heads * shape.head_width)
        return jnp.split(fused if shape.fused == "blocks" else fused.reshape(len(x), shape.heads, -1), 3, axis=-1)


class Transformer(nn.Module):
    """Stops before the head, whose logits are too large to form at once.

    A row may hold several texts. `segments` [rows, length] numbers them, and `positions` restarts in each.
    """

    architecture: Architecture

    def setup(self) -> None:
        shape = self.architecture
        self.embed = Linear((shape.vocabulary, shape.embedding_width))
        self.head = Linear((shape.vocabulary, shape.embedding_width))
        self.head_bias = Bias()
        self.positions = Linear((shape.context + (shape.position_offset or 0), shape.width))
        self.token_types = Linear((shape.token_types, shape.width))
        self.project_in = Linear((shape.width, shape.embedding_width))
        self.project_out = Linear((shape.embedding_width, shape.width))
        self.transform = Linear((shape.width, shape.width), biased=True)
        self.embed_norm, self.final_norm = Norm(shape), Norm(shape)
        self.layers = nn.scan(
            nn.remat(Layer, prevent_cse=False),
            variable_axes={"params": 0, "lora": 0},
            split_rngs={"params": True},
            in_axes=(0, nn.broadcast, nn.broadcast),
            length=shape.depth,
        )(shape)

    def __call__(self, ids: jax.Array, positions: jax.Array, segments: jax.Array) -> jax.Array:
        if self.is_initializing() and not self.architecture.tied:
            self.head.rows(ids)
        if self.is_initializing() and self.architecture.masked:
            self.head_bias(self.architecture.vocabulary)
        return self.contextualise(self.look_up(ids), positions, segments)

    def look_up(self, ids: jax.Array) -> jax.Array:
        """[rows, length] tokens into [rows x length, embedding_width], without their positions."""
        return self.embed.rows(ids.ravel())

    def contextualise(self, x: jax.Array, positions: jax.Array, segments: jax.Array) -> jax.Array:
        """What `look_up` gives, into the head's input."""
        shape = self.architecture
        projected = shape.embedding_width != shape.width
        x = self.project_in(x) if projected else x
        if shape.position_offset is not None:
            x = x + self.positions.rows(positions.ravel() + shape.position_offset)
        if shape.token_types:
            x = x + self.token_types.rows(jnp.zeros(len(x), int))
        x = self.embed_norm(x) if shape.masked else x
        scales = jnp.array(shape.attention_scales or (1 / math.sqrt(shape.head_width),) * shape.depth, jnp.float32)
        windows = jnp.array(shape.windows or (shape.context,) * shape.depth)
        x, _ = self.layers(x, (scales, windows), positions, segments)
        x = ACTIVATIONS[shape.activation](self.transform(x)) if shape.masked else x
        x = self.final_norm(x) if shape.final_norm else x
        return self.project_out(x) if projected else x


def parameter_shapes(architecture: Architecture) -> dict[str, Any]:
    ids = jnp.zeros((1, 1), int)
    return jax.eval_shape(Transformer(architecture).init, jax.random.key(0), ids, ids, ids)["params"]


def _rotate(x: jax.Array, positions: jax.Array, frequencies: tuple[float, ...]) -> jax.Array:
    """Entry i of each head pairs with entry i + len(frequencies). `x` is [rows, length, heads, head_width]."""
    angles = positions[:, :, None, None].astype(jnp.float32) * jnp.array(frequencies, jnp.float32)[None, None, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second, rest = jnp.split(x, [len(frequencies), 2 * len(frequencies)], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
