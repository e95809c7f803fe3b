"""One transformer, with a switch for each way in which the checkpoint families differ.

Its variables are three collections. `params` holds the base's tensors, matrices as [out, in] and the layers' stacked
on a first axis; a tied head is left out. `lora`, if present, holds an adapter at the same paths (see `lora.py`).
`prompt`, if present, holds `vectors` [tokens, embedding_width] that come before every text.
Weights keep their stored type, and all arithmetic is in float32 unless `products` says otherwise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import chex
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

# Each is [rows, key_heads, tokens, head_width].
KeysAndValues = tuple[jax.Array, jax.Array]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A transformer's sizes and switches.

    Attributes:
        embedding_width: If it differs from `width`, projections lead in and out.
        inner_width: That of the MLP.
        key_heads: The heads of keys and values, which groups of query heads share.
        context: The most tokens that it can read.
        epsilon: That of the norms.
        tied: Whether the embeddings serve as the head.
        biased: The names of the linear modules that have a bias.
        fused: How one module's output holds queries, keys and values; None for three modules.
        order: Norms before each branch or after its sum, or both branches side by side.
        gated: Whether the MLP has a gate, as in SwiGLU.
        head_norms: Whether each head's queries and keys pass through a norm.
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

    def with_room(self, tokens: int) -> "Past":
        """With so many empty places at its end."""
        room = (0, 0), (0, 0), (0, 0), (0, tokens), (0, 0)
        positions = jnp.pad(self.positions, ((0, 0), (0, tokens)), constant_values=-1)
        return Past(jnp.pad(self.keys, room), jnp.pad(self.values, room), positions)

    def with_tokens(self, added: "Past", *, at: jax.Array) -> "Past":
        """With `added` written over the places that start `at` a token."""
        write = jax.lax.dynamic_update_slice_in_dim
        return Past(
            write(self.keys, added.keys, at, axis=3),
            write(self.values, added.values, at, axis=3),
            write(self.positions, added.positions, at, axis=1),
        )


class _Places(NamedTuple):
    """Where the tokens lie, which is the same in every layer."""

    positions: jax.Array
    segments: jax.Array
    past_positions: list[jax.Array]


class _PerLayer(NamedTuple):
    """What differs between layers besides their weights. `pasts` holds the keys and values of each `Past`."""

    attention_scale: jax.Array
    window: jax.Array
    pasts: list[KeysAndValues]


class Linear(nn.Module):
    """A matrix of `shape` [out, in], with its LoRA if the variables hold one. `products` is the type of its product."""

    shape: tuple[int, int]
    biased: bool = False
    products: str = "float32"

    def setup(self) -> None:
        self.weight = self.param("weight", nn.initializers.normal(0.02), self.shape)
        self.bias = self.param("bias", nn.initializers.zeros, self.shape[:1]) if self.biased else None

    def __call__(self, x: jax.Array) -> jax.Array:
        y = lora.linear(x.astype(self.products), self.weight, self.bias, self.variables.get("lora"))
        return y.astype(x.dtype)

    def rows(self, ids: jax.Array) -> jax.Array:
        """As a table of embeddings."""
        return lora.lookup(ids, self.weight, self.variables.get("lora"))


class Bias(nn.Module):
    """A masked model's bias after the head."""

    @nn.compact
    def __call__(self, size: int) -> jax.Array:
        return self.param("bias", nn.initializers.zeros, (size,))


class Norm(nn.Module):
    """LayerNorm or RMSNorm, over the last axis."""

    architecture: Architecture

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def parameter(name: str, initializer: Any) -> jax.Array:
            return jnp.broadcast_to(self.param(name, initializer, x.shape[-1:]).astype(x.dtype), x.shape)

        is_layer_norm = self.architecture.norm == "layer"
        if is_layer_norm:
            x = x - x.mean(-1, keepdims=True)
        x = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + self.architecture.epsilon)
        x = x * parameter("weight", nn.initializers.ones)
        if is_layer_norm:
            x = x + parameter("bias", nn.initializers.zeros)
        return x


class Layer(nn.Module):
    """Activations are [rows x length, width], which makes each linear module one plain matrix product."""

    architecture: Architecture
    products: str

    @nn.compact
    def __call__(self, x: jax.Array, layer: _PerLayer, places: _Places) -> tuple[jax.Array, KeysAndValues]:
        """Also returns the tokens' keys and values."""
        attention_norm = Norm(self.architecture, name="attention_norm")
        mlp_norm = Norm(self.architecture, name="mlp_norm")
        order = self.architecture.order
        attended, added = self._attend(x if order == "post" else attention_norm(x), layer, places)
        if order == "parallel":
            return x + attended + self._mlp(mlp_norm(x)), added
        if order == "post":
            x = attention_norm(x + attended)
            return mlp_norm(x + self._mlp(x)), added
        x = x + attended
        return x + self._mlp(mlp_norm(x)), added

    def _linear(self, name: str, x: jax.Array, features: int) -> jax.Array:
        biased = name in self.architecture.biased
        return Linear((features, x.shape[-1]), biased=biased, products=self.products, name=name)(x)

    def _mlp(self, x: jax.Array) -> jax.Array:
        architecture = self.architecture
        activation = ACTIVATIONS[architecture.activation]
        inner = self._linear("up", x, architecture.inner_width)
        if architecture.gated:
            inner = activation(self._linear("gate", x, architecture.inner_width)) * inner
        else:
            inner = activation(inner)
        return self._linear("down", inner, architecture.width)

    def _attend(self, x: jax.Array, layer: _PerLayer, places: _Places) -> tuple[jax.Array, KeysAndValues]:
        architecture = self.architecture
        positions, segments, past_positions = places
        by_head = (*positions.shape, -1, architecture.head_width)
        query, key, value = (projected.reshape(by_head) for projected in self._project(x))
        if architecture.head_norms:
            query = Norm(architecture, name="query_norm")(query)
            key = Norm(architecture, name="key_norm")(key)
        if architecture.frequencies:
            query = attention.rotate(query, positions, architecture.frequencies)
            key = attention.rotate(key, positions, architecture.frequencies)
        visible = segments[:, :, None] == segments[:, None, :]
        if not architecture.masked:
            visible &= attention.within(positions, positions, layer.window)
        added = key.swapaxes(1, 2), value.swapaxes(1, 2)
        query = query * layer.attention_scale
        if layer.pasts:
            parts = [
                attention.Part(*past, attention.within(positions, earlier, layer.window))
                for past, earlier in zip(layer.pasts, past_positions, strict=True)
            ]
            attended = attention.attend_in_parts(query, [*parts, attention.Part(*added, visible)])
        else:
            attended = accelerated.attend(query, key, value, visible[:, None], self.products)
        return self._linear("out", attended.reshape(len(x), -1), architecture.width), added

    def _project(self, x: jax.Array) -> list[jax.Array]:
        """The queries, keys and values."""
        architecture = self.architecture
        if architecture.fused is None:
            heads = {"query": architecture.heads, "key": architecture.key_heads, "value": architecture.key_heads}
            return [self._linear(name, x, count * architecture.head_width) for name, count in heads.items()]
        fused = self._linear("qkv", x, 3 * architecture.heads * architecture.head_width)
        if architecture.fused == "heads":
            fused = fused.reshape(len(x), architecture.heads, -1)
        return jnp.split(fused, 3, axis=-1)


class Transformer(nn.Module):
    """Stops before the `Head`, whose logits are too large to form at once.

    A row may hold several texts. `segments` [rows, length] numbers them, and `positions` restarts in each.

    Attributes:
        remat: Whether a gradient computes each layer again, in place of keeping its activations.
        products: The type of the layers' matrix products.
    """

    architecture: Architecture
    remat: bool = True
    products: str = "float32"

    def setup(self) -> None:
        architecture = self.architecture
        width, embedding_width = architecture.width, architecture.embedding_width
        # Flax gives a module its parameters only if it is called, so each family gets just those that it uses.
        self.embed = Linear((architecture.vocabulary, embedding_width))
        self.head = Linear((architecture.vocabulary, embedding_width))
        self.head_bias = Bias()
        self.positions = Linear((architecture.context + (architecture.position_offset or 0), width))
        self.token_types = Linear((architecture.token_types, width))
        self.project_in = Linear((width, embedding_width))
        self.project_out = Linear((embedding_width, width))
        self.transform = Linear((width, width), biased=True)
        self.embed_norm = Norm(architecture)
        self.final_norm = Norm(architecture)
        self.layers = nn.scan(
            nn.remat(Layer, prevent_cse=False) if self.remat else Layer,
            variable_axes={"params": 0, "lora": 0},
            split_rngs={"params": True},
            in_axes=(0, nn.broadcast),
            length=architecture.depth,
        )(architecture, self.products)

    def __call__(self, ids: jax.Array, positions: jax.Array, segments: jax.Array) -> jax.Array:
        """The head's input [rows x length, embedding_width], from three arrays [rows, length]."""
        chex.assert_rank(ids, 2)
        chex.assert_equal_shape([ids, positions, segments])
        # `Head` reads these parameters, so nothing else would make them.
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
        prompt = self.variables.get("prompt")
        if not prompt:
            return self.read(x, positions, segments)[0]
        prompt_positions = jnp.arange(len(prompt["vectors"]))[None]
        _, past = self.read(prompt["vectors"], prompt_positions, jnp.zeros_like(prompt_positions))
        return self.read(x, positions + prompt_positions.size, segments, past)[0]

    def read(self, x: jax.Array, positions: jax.Array, segments: jax.Array, *pasts: Past) -> tuple[jax.Array, Past]:
        """The head's input for tokens that follow `pasts`, and what they add to them. Ignores any `prompt`."""
        architecture = self.architecture
        chex.assert_shape(x, (positions.size, architecture.embedding_width))
        projected = architecture.embedding_width != architecture.width
        if projected:
            x = self.project_in(x)
        if architecture.position_offset is not None:
            x = x + self.positions.rows(positions.ravel() + architecture.position_offset)
        if architecture.token_types:
            x = x + self.token_types.rows(jnp.zeros(len(x), int))
        if architecture.masked:
            x = self.embed_norm(x)

        places = _Places(positions, segments, [past.positions for past in pasts])
        x, (keys, values) = self.layers(x, _per_layer(architecture, pasts), places)

        if architecture.masked:
            x = ACTIVATIONS[architecture.activation](self.transform(x))
        if architecture.final_norm:
            x = self.final_norm(x)
        if projected:
            x = self.project_out(x)
        return x, Past(keys, values, positions)


def parameter_shapes(architecture: Architecture) -> dict[str, Any]:
    """The collection `params`, as shapes and types with no values."""
    ids = jnp.zeros((1, 1), int)
    return jax.eval_shape(Transformer(architecture).init, jax.random.key(0), ids, ids, ids)["params"]


def _per_layer(architecture: Architecture, pasts: Sequence[Past]) -> _PerLayer:
    """With a first axis of layers."""
    scales = architecture.attention_scales or (1 / math.sqrt(architecture.head_width),) * architecture.depth
    windows = architecture.windows or (architecture.context,) * architecture.depth
    return _PerLayer(jnp.array(scales, jnp.float32), jnp.array(windows), [(past.keys, past.values) for past in pasts])
