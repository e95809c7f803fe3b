"""One transformer, with a switch for each way in which the checkpoint families differ.

Its variables are three collections. `params` holds the base's tensors, matrices as [out, in] and the layers' stacked
on a first axis; a tied head is left out. `lora`, if present, holds an adapter at the same paths (see `lora.py`).
`prompt`, if present, holds `vectors` [tokens, embedding_width] that come before every text.
Weights keep their stored type, and all arithmetic is in float32 unless `products` says otherwise.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from jaxpriv.compute import accelerated
from jaxpriv.language import attention, lora
from jaxpriv.language.head import Head, LogitMap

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
        logit_map: What is done to each logit after the head's product.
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
    logit_map: LogitMap = field(default_factory=LogitMap)

    def head(self, variables: lora.Variables) -> Head:
        """The head of the model that has these variables."""
        params = variables["params"]
        return Head(
            weight=params.get("head", params["embed"])["weight"],
            bias=params["head_bias"]["bias"] if self.masked else None,
            factors=variables.get("lora", {}).get("head", {}),
            logit_map=self.logit_map,
        )


class Past(NamedTuple):
    """Tokens that were read earlier. A single row serves all rows.

    Attributes:
        keys, values: [depth, rows, key_heads, tokens, head_width].
        positions: [rows, tokens], and negative where there is no token.
    """

    keys: jax.Array
    values: jax.Array
    positions: jax.Array


class _Places(NamedTuple):
    positions: jax.Array
    segments: jax.Array
    past_positions: list[jax.Array]


class _OfLayer(NamedTuple):
    scale: jax.Array
    window: jax.Array
    pasts: list[tuple[jax.Array, jax.Array]]


class Linear(nn.Module):
    shape: tuple[int, int]
    biased: bool = False
    products: str = "float32"

    def setup(self) -> None:
        self.weight = self.param("weight", nn.initializers.normal(0.02), self.shape)
        self.bias = self.param("bias", nn.initializers.zeros, self.shape[:1]) if self.biased else None

    def __call__(self, x: jax.Array) -> jax.Array:
        return lora.linear(x.astype(self.products), self.weight, self.bias, self.variables.get("lora")).astype(x.dtype)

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
    products: str

    @nn.compact
    def __call__(self, x: jax.Array, own: _OfLayer, places: _Places) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        """Also returns the tokens' keys and values."""
        first, second = (Norm(self.architecture, name=name) for name in ("attention_norm", "mlp_norm"))
        order = self.architecture.order
        mixed, read = self._attend(x if order == "post" else first(x), own, places)
        if order == "parallel":
            return x + mixed + self._mlp(second(x)), read
        if order == "post":
            x = first(x + mixed)
            return second(x + self._mlp(x)), read
        x = x + mixed
        return x + self._mlp(second(x)), read

    def _linear(self, name: str, x: jax.Array, features: int) -> jax.Array:
        return Linear((features, x.shape[-1]), name in self.architecture.biased, self.products, name=name)(x)

    def _mlp(self, x: jax.Array) -> jax.Array:
        shape, activation = self.architecture, ACTIVATIONS[self.architecture.activation]
        inner = self._linear("up", x, shape.inner_width)
        inner = activation(self._linear("gate", x, shape.inner_width)) * inner if shape.gated else activation(inner)
        return self._linear("down", inner, shape.width)

    def _attend(self, x: jax.Array, own: _OfLayer, places: _Places) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        shape, (positions, segments, earlier) = self.architecture, places
        query, key, value = (each.reshape(*positions.shape, -1, shape.head_width) for each in self._project(x))
        if shape.head_norms:
            query, key = Norm(shape, name="query_norm")(query), Norm(shape, name="key_norm")(key)
        if shape.frequencies:
            query, key = (attention.rotate(each, positions, shape.frequencies) for each in (query, key))
        visible = segments[:, :, None] == segments[:, None, :]
        if not shape.masked:
            visible &= attention.within(positions, positions, own.window)
        read = key.swapaxes(1, 2), value.swapaxes(1, 2)
        if own.pasts:
            seen = (attention.within(positions, each, own.window) for each in earlier)
            pasts = [(*past, each) for past, each in zip(own.pasts, seen, strict=True)]
            mixed = attention.attend_in_parts(query * own.scale, [*pasts, (*read, visible)])
        else:
            mixed = accelerated.attend(query * own.scale, key, value, visible[:, None], self.products)
        return self._linear("out", mixed.reshape(len(x), -1), shape.width), read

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

    Attributes:
        remat: Whether a gradient computes each layer again, in place of keeping its activations.
        products: The type of the layers' matrix products.
    """

    architecture: Architecture
    remat: bool = True
    products: str = "float32"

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
            nn.remat(Layer, prevent_cse=False) if self.remat else Layer,
            variable_axes={"params": 0, "lora": 0},
            split_rngs={"params": True},
            in_axes=(0, nn.broadcast),
            length=shape.depth,
        )(shape, self.products)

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
        if not (prompt := self.variables.get("prompt")):
            return self.read(x, positions, segments)[0]
        places = jnp.arange(len(prompt["vectors"]))[None]
        _, past = self.read(prompt["vectors"], places, 0 * places)
        return self.read(x, positions + places.size, segments, past)[0]

    def read(self, x: jax.Array, positions: jax.Array, segments: jax.Array, *pasts: Past) -> tuple[jax.Array, Past]:
        """The head's input for tokens that follow `pasts`, and what they add to them. Ignores any `prompt`."""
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
        own = _OfLayer(scales, windows, [(past.keys, past.values) for past in pasts])
        x, (keys, values) = self.layers(x, own, _Places(positions, segments, [past.positions for past in pasts]))
        x = ACTIVATIONS[shape.activation](self.transform(x)) if shape.masked else x
        x = self.final_norm(x) if shape.final_norm else x
        return self.project_out(x) if projected else x, Past(keys, values, positions)


def parameter_shapes(architecture: Architecture) -> dict[str, Any]:
    ids = jnp.zeros((1, 1), int)
    return jax.eval_shape(Transformer(architecture).init, jax.random.key(0), ids, ids, ids)["params"]
