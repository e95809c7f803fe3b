"""What the image models have in common."""

import jax
import jax.numpy as jnp

from jaxpriv.errors import require


def as_images(x: jax.Array, *, smallest: int = 1) -> jax.Array:
    """Float [B, H, W, C], from that shape or from [B, H, W]."""
    shape = list(x.shape[1:])
    require(
        x.ndim in (3, 4),
        f"an image model needs records of shape [height, width, channels], not {shape}. Use mlp for tables.",
    )
    x = x if x.ndim == 4 else x[..., None]
    require(
        x.shape[1] > 4 or x.shape[3] <= 4,
        f"records of shape {shape} seem to have their channels first. Save them as x.transpose(0, 2, 3, 1).",
    )
    require(
        min(x.shape[1:3]) >= smallest,
        f"records of shape {shape} are too small for this model, which needs {smallest} pixels a side.",
    )
    return x.astype(jnp.float32)
