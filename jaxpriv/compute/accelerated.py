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
    left, right = np.random.default_rng(0).standard_normal((2, 128, 128), np.float32)
    fast, plain = partial(jnp.matmul, precision=_SPLIT_PRODUCTS), partial(jnp.matmul, precision="highest")
    return _agrees(fast, plain, arguments=(left, right), tolerance=2e-6)


@cache
def _fuses(query_shape: tuple[int, ...], key_shape: tuple[int, ...]) -> bool:
    random = np.random.default_rng(0)
    rows, length, _, width = query_shape
    inputs = [random.standard_normal(shape, np.float32) / width**0.25 for shape in (query_shape, key_shape, key_shape)]
    visible = (random.random((rows, 1, length, length)) < 0.5) | np.eye(length, dtype=bool)

    def with_gradients(attention: Callable[..., jax.Array], mask: jax.Array, *inputs: jax.Array) -> list[jax.Array]:
        attended, pullback = jax.vjp(lambda query, key, value: attention(query, key, value, mask), *inputs)
        return [attended, *pullback(attended)]

    fast, plain = partial(with_gradients, _fused_attention), partial(with_gradients, _plain_attention)
    return _agrees(fast, plain, arguments=(visible, *inputs), tolerance=0.03)


def _agrees(
    fast: Callable[..., object], plain: Callable[..., object], *, arguments: tuple[np.ndarray, ...], tolerance: float
) -> bool:
    """Whether `fast` runs, and each of its results lies within a relative `tolerance` of `plain`'s."""

    def run(function: Callable[..., object]) -> list[np.ndarray]:
        # Compiled ahead, so that it also runs while its caller is being traced.
        return jax.tree.leaves(jax.device_get(jax.jit(function).lower(*arguments).compile()(*arguments)))

    try:
        pairs = zip(run(fast), run(plain), strict=True)
    except Exception:  # A missing library, an old card and an odd shape each raise something else.
        return False
    return all(np.linalg.norm(result - exact) <= tolerance * np.linalg.norm(exact) for result, exact in pairs)
