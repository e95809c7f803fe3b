import jax.numpy as jnp
import numpy as np
import pytest

from jaxpriv.language import lora


@pytest.mark.parametrize("width", [5, 768, 2000])
def test_a_product_that_is_summed_in_parts_matches_float64(width):
    x, weight = np.random.default_rng(0).standard_normal((2, 7, width), np.float32)
    np.testing.assert_allclose(lora.linear(x, weight, None, None), x.astype(float) @ weight.T, atol=2e-4)


def test_a_product_of_few_tokens_matches_float64():
    random = np.random.default_rng(0)
    x, weight = random.standard_normal((3, 900), np.float32), random.standard_normal((200, 900), np.float32)
    np.testing.assert_allclose(lora.linear(x, weight, None, None), x.astype(float) @ weight.T, atol=2e-4)


def test_bfloat16_parts_are_summed_in_float32():
    """The first part's sum is 257, which bfloat16 would round to 256 before the second takes 256 away."""
    weight = np.zeros((1, 1000), np.float32)
    weight[0, [0, 1, -1]] = 256, 1, -256
    assert lora.linear(jnp.ones((1, 1000), jnp.bfloat16), weight, None, None).item() == 1
