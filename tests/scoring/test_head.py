"""Every pass over the vocabulary agrees with logits that are written out in full, whatever the head does."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpriv.language.head import Head, LogitMap
from jaxpriv.language.scoring.vocabulary import predict, token_losses

VOCABULARY, WIDTH, TOKENS, TILE = 50, 6, 9, 16
RANDOM = np.random.default_rng(0)
WEIGHT, BIAS, HIDDEN, DOWN, UP = (
    jnp.asarray(RANDOM.standard_normal(shape, np.float32))
    for shape in ((VOCABULARY, WIDTH), VOCABULARY, (TOKENS, WIDTH), (2, WIDTH), (VOCABULARY, 2))
)
TARGETS = jnp.arange(TOKENS) * 6 + 1


@dataclass(frozen=True)
class Bent(LogitMap):
    def __call__(self, products):
        return jnp.arcsinh(products)


PLAIN = Head(WEIGHT, None, {}, LogitMap())
HEADS = {
    "plain": (PLAIN, lambda x: x @ WEIGHT.T),
    "bias": (replace(PLAIN, bias=BIAS), lambda x: x @ WEIGHT.T + BIAS[None]),
    "lora": (replace(PLAIN, factors={"down": DOWN, "up": UP, "scale": 0.5}), lambda x: x @ (WEIGHT + UP @ DOWN / 2).T),
    "scale": (replace(PLAIN, logit_map=LogitMap(scale=0.25)), lambda x: x @ WEIGHT.T / 4),
    "not linear": (replace(PLAIN, logit_map=Bent()), lambda x: jnp.arcsinh(x @ WEIGHT.T)),
}
PASSES = {
    "scoring": lambda head, x: -predict([head], [x], TARGETS, TILE)[0].log_prob,
    "frozen": lambda head, x: token_losses(head, x, TARGETS, tile=TILE, products="float32", frozen_head=True),
    "trained": lambda head, x: token_losses(head, x, TARGETS, tile=TILE, products="float32", frozen_head=False),
}


def with_gradient(losses):
    return jax.jit(lambda x: (losses(x), jax.grad(lambda x: losses(x) @ jnp.arange(1.0, TOKENS + 1))(x)))(HIDDEN)


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.parametrize("name", PASSES)
def test_losses_and_their_gradients_match_whole_logits(kind, name):
    head, logits = HEADS[kind]
    expected = with_gradient(lambda x: -jax.nn.log_softmax(logits(x))[jnp.arange(TOKENS), TARGETS])
    for found, wanted in zip(with_gradient(lambda x: PASSES[name](head, x)), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=5e-5)


def test_only_a_bare_product_is_plain():
    assert [kind for kind, (head, _) in HEADS.items() if head.is_plain] == ["plain"]


def test_short_products_are_summed_and_returned_in_float32():
    hidden, weight = HIDDEN.astype(jnp.bfloat16), WEIGHT.astype(jnp.bfloat16)
    np.testing.assert_allclose(PLAIN.logits(hidden), np.float32(hidden) @ np.float32(weight).T, atol=1e-5)
