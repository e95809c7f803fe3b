"""A layer of Gated DeltaNet and an MLP."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import linen as nn

from jaxpriv.language.architecture import Architecture, DeltaNet
from jaxpriv.language.delta_rule import Tokens, convolve, delta_rule, text_starts
from jaxpriv.language.modules import ACTIVATIONS, Norm, linear, mlp, norm
from jaxpriv.language.past import Memory

_LENGTH_EPSILON = 1e-6


class Convolution(nn.Module):
    """`convolve`, with its kernel in PyTorch's shape."""

    @nn.compact
    def __call__(self, x: jax.Array, starts: jax.Array, recent: jax.Array) -> tuple[jax.Array, jax.Array]:
        kernel = self.param("weight", nn.initializers.normal(0.02), (x.shape[-1], 1, recent.shape[1] + 1))
        return convolve(x, kernel[:, 0].astype(x.dtype), starts, recent)


class Decay(nn.Module):
    """Each head's log decay, from its step size [tokens, heads]. The parameters keep the checkpoint's names."""

    @nn.compact
    def __call__(self, step: jax.Array) -> jax.Array:
        log_rate = self.param("A_log", nn.initializers.zeros, step.shape[1:]).astype(step.dtype)
        bias = self.param("dt_bias", nn.initializers.ones, step.shape[1:]).astype(step.dtype)
        return -jnp.exp(log_rate)[None] * jax.nn.softplus(step + bias[None])


class DeltaLayer(nn.Module):
    """Activations are [rows x length, width]. Every text of a row starts from `memory`, or from nothing."""

    architecture: Architecture
    sizes: DeltaNet
    products: str

    @nn.compact
    def __call__(self, x: jax.Array, memory: Memory | None, segments: jax.Array) -> tuple[jax.Array, Memory]:
        """Also returns the memory after each row's last token."""
        architecture = self.architecture
        memory = _for_each_row(memory, len(segments), self.sizes)
        mixed, memory = self._mix(norm(architecture, "attention_norm")(x), memory, text_starts(segments))
        x = x + mixed
        return x + mlp(architecture, self.products, norm(architecture, "mlp_norm")(x)), memory

    def _mix(self, x: jax.Array, memory: Memory, starts: jax.Array) -> tuple[jax.Array, Memory]:
        architecture, sizes = self.architecture, self.sizes
        project = partial(linear, architecture, self.products)
        by_token = (*starts.shape, -1)

        def as_directions(projected: jax.Array) -> jax.Array:
            heads = projected.reshape(*by_token, sizes.key_width)
            unit = heads * jax.lax.rsqrt(jnp.square(heads).sum(-1, keepdims=True) + _LENGTH_EPSILON)
            return jnp.repeat(unit, sizes.value_heads // sizes.key_heads, axis=2)

        inputs = project("delta_qkv", x, sizes.channels).reshape(by_token)
        convolved, recent = Convolution(name="convolution")(inputs, starts, memory.recent)
        keys = sizes.key_heads * sizes.key_width
        query, key, value = jnp.split(ACTIVATIONS[architecture.activation](convolved), [keys, 2 * keys], axis=-1)
        tokens = Tokens(
            query=as_directions(query) * sizes.key_width**-0.5,
            key=as_directions(key),
            value=value.reshape(*by_token, sizes.value_width),
            log_decay=Decay(name="decay")(project("delta_step", x, sizes.value_heads)).reshape(by_token),
            strength=jax.nn.sigmoid(project("delta_strength", x, sizes.value_heads)).reshape(by_token),
        )
        outputs, state = delta_rule(tokens, starts, memory.state)
        outputs = Norm("rms", architecture.epsilon, name="delta_norm")(outputs).reshape(len(x), -1)
        gated = outputs * jax.nn.silu(project("delta_gate", x, outputs.shape[1]))
        return project("delta_out", gated, architecture.width), Memory(state, recent)


def _for_each_row(memory: Memory | None, rows: int, sizes: DeltaNet) -> Memory:
    zeros = Memory(
        state=jnp.zeros((rows, sizes.value_heads, sizes.key_width, sizes.value_width)),
        recent=jnp.zeros((rows, sizes.kernel - 1, sizes.channels)),
    )
    return zeros if memory is None else jax.tree.map(jnp.add, zeros, memory)
