"""An accelerator's faster kernels. Each is tried once beside the plain one, and is used only if it runs and agrees."""

from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.compute import devices

# Six bfloat16 products with float32 sums keep all of float32's digits. A TPU takes this route by itself.
_SPLIT_PRODUCTS = "BF16_BF16_F32_X6"


def exact_precision() -> str:
    """The fastest setting of `jax.default_matmul_precision` that loses no digits."""
    return _SPLIT_PRODUCTS if not devices.on_cpu() and _splits_products() else "highest"


def attend(query: jax.Array, key: jax.Array, value: jax.Array, visible: jax.Array, products: str) -> jax.Array:
    """All but `visible` [rows, 1, length, length] are [rows, length, heads, head_width]. `query` is already scaled."""
    # cuDNN has no float32 kernel, and splits its work over devices only in some layouts.
    one_accelerator = not devices.on_cpu() and jax.device_count() == 1
    if devices.fast_kernels() and one_accelerator and products == "bfloat16" and _fuses(query.shape, key.shape):
        return _fused_attention(query, key, value, visible)
    return _plain_attention(query, key, value, visible)


def _plain_attention(query: jax.Array, key: jax.Array, value: jax.Array, visible: jax.Array) -> jax.Array:
    return jax.nn.dot_product_attention(query, key, value, mask=visible, scale=1.0)


def _fused_attention(query: jax.Array, key: jax.Array, value: jax.Array, visible: jax.Array) -> jax.Array:
    queries, keys, values = (each.astype(jnp.bfloat16) for each in (query, key, value))
    mixed = jax.nn.dot_product_attention(queries, keys, values, mask=visible, scale=1.0, implementation="cudnn")
    return mixed.astype(query.dtype)


@cache
def _splits_products() -> bool:
    matrices = np.random.default_rng(0).standard_normal((2, 128, 128), np.float32)
    ways = (partial(jnp.matmul, precision=each) for each in (_SPLIT_PRODUCTS, "highest"))
    return _agrees(*ways, arguments=tuple(matrices), tolerance=2e-6)


@cache
def _fuses(queries: tuple[int, ...], keys: tuple[int, ...]) -> bool:
    random, (rows, length, _, width) = np.random.default_rng(0), queries
    inputs = (random.standard_normal(shape, np.float32) / width**0.25 for shape in (queries, keys, keys))
    visible = (random.random((rows, 1, length, length)) < 0.5) | np.eye(length, dtype=bool)

    def with_gradients(attention: Callable[..., jax.Array], *given: jax.Array) -> tuple[jax.Array, ...]:
        mixed, back = jax.vjp(lambda *own: attention(*own, given[3]), *given[:3])
        return mixed, *back(mixed)

    ways = (partial(with_gradients, each) for each in (_fused_attention, _plain_attention))
    return _agrees(*ways, arguments=(*inputs, visible), tolerance=0.03)


def _agrees(*ways: Callable[..., object], arguments: tuple[np.ndarray, ...], tolerance: float) -> bool:
    try:
        # Compiled ahead, so that it also runs while its caller is being traced.
        results = [jax.device_get(jax.jit(way).lower(*arguments).compile()(*arguments)) for way in ways]
    except Exception:  # A missing library, an old card and an odd shape each raise something else.
        return False
    pairs = zip(*map(jax.tree.leaves, results), strict=True)
    return all(np.linalg.norm(fast - plain) <= tolerance * np.linalg.norm(plain) for fast, plain in pairs)
