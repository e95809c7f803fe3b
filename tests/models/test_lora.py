import numpy as np
import pytest

from jaxpriv.models import lora


@pytest.mark.parametrize("width", [5, 768, 2000])
def test_a_product_that_is_summed_in_parts_matches_float64(width):
    x, weight = np.random.default_rng(0).standard_normal((2, 7, width), np.float32)
    np.testing.assert_allclose(lora.linear(x, weight, None, None), x.astype(float) @ weight.T, atol=2e-4)
