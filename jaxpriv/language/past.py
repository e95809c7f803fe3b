"""What a transformer keeps of tokens that it has read, so that it can go on from them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Memory(NamedTuple):
    """All that a DeltaNet layer keeps, however many tokens it has read.

    Attributes:
        state: [rows, value_heads, key_width, value_width].
        recent: [rows, kernel - 1, channels], the convolution's last inputs, with the newest first.
    """

    state: jax.Array
    recent: jax.Array


class Past(NamedTuple):
    """Tokens that were read earlier. A single row serves all rows.

    Attributes:
        keys, values: [blocks, rows, key_heads, tokens, head_width].
        positions: [rows, tokens], and negative where there is no token.
        memories: For each DeltaNet layer of a block, with a first axis of blocks. They are as each row's last token
            left them, and so cover any earlier `Past` too.
    """

    keys: jax.Array
    values: jax.Array
    positions: jax.Array
    memories: tuple[Memory, ...] = ()

    def with_room(self, tokens: int) -> "Past":
        """With so many empty places at its end."""
        room = (0, 0), (0, 0), (0, 0), (0, tokens), (0, 0)
        positions = jnp.pad(self.positions, ((0, 0), (0, tokens)), constant_values=-1)
        return Past(jnp.pad(self.keys, room), jnp.pad(self.values, room), positions, self.memories)

    def with_tokens(self, added: "Past", *, at: jax.Array) -> "Past":
        """With `added` written over the places that start `at` a token."""
        write = jax.lax.dynamic_update_slice_in_dim
        return Past(
            write(self.keys, added.keys, at, axis=3),
            write(self.values, added.values, at, axis=3),
            write(self.positions, added.positions, at, axis=1),
            added.memories,
        )
