import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special

import jaxpriv
from jaxpriv.classifiers.measurements import gradient_norms
from jaxpriv.compute.gradients import factored_grads
from jaxpriv.inputs.labelled.examples import make_examples
from jaxpriv.models import mlp
from jaxpriv.models.catalog import build_model
from tests.cases import blobs

LOSSES = {
    "dense": lambda p, x: jnp.tanh(x @ p["w"] + p["b"]).sum(),
    "transposed": lambda p, x: jnp.tanh(p["w"] @ x).sum(),
    "used twice": lambda p, x: (jnp.tanh(x @ p["w"]) @ p["w"]).sum(),
    "several tokens": lambda p, x: jnp.tanh(jnp.stack([x, x**2]) @ p["w"]).sum(),
    "one token": lambda p, x: jnp.tanh(x[None] @ p["w"].T).sum(),
    "three axes": lambda p, x: jnp.tanh(jnp.einsum("i,jik->kj", x, p["cube"])).sum(),
    "the same for all": lambda p, x: (p["b"] @ p["w"]).sum(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_gradients_and_norms_match_a_plain_loop(name):
    random, loss = np.random.default_rng(0), LOSSES[name]
    params = {"w": random.standard_normal((3, 3), np.float32), "b": random.standard_normal(3, np.float32)}
    params["cube"] = random.standard_normal((2, 3, 4), np.float32)
    batch = random.standard_normal((3, 3), np.float32)
    looped = [jax.grad(loss)(params, x) for x in batch]
    np.testing.assert_allclose(
        jax.jit(jaxpriv.per_example_grads(loss))(params, batch)["w"], [each["w"] for each in looped], atol=1e-5
    )
    grads, weights = factored_grads(loss, params, batch), jnp.array([0.5, 0, 2])
    np.testing.assert_allclose(grads.norms(), [optax.tree.norm(each) for each in looped], rtol=1e-5)
    for leaf in params:
        each = np.array([own[leaf] for own in looped])
        np.testing.assert_allclose(grads.weighted_sum(weights)[leaf], 0.5 * each[0] + 2 * each[2], atol=1e-5)
        np.testing.assert_allclose(
            grads.weighted_sum(weights, absolute=True)[leaf], 0.5 * abs(each[0]) + 2 * abs(each[2]), atol=1e-5
        )


@pytest.mark.parametrize("scale", [1, 15])
def test_a_linear_models_gradient_norm_matches_its_formula(scale):
    x, y = blobs(16)
    built = build_model(mlp.Network(mlp.Settings(hidden=()), 3), make_examples({"x": x, "y": y}))
    weights = jax.tree.map(lambda leaf: scale * leaf, built.model.init(jax.random.key(0), x))
    error = special.softmax(x.astype(float) @ np.asarray(weights.params["Dense_0"]["kernel"], float), axis=1)
    error[np.arange(16), y] = 0
    error[np.arange(16), y] = -error.sum(axis=1)
    expected = np.linalg.norm(error, axis=1) * np.sqrt((x**2).sum(axis=1) + 1)
    found = gradient_norms(built.model, built.shapes, x).function(weights, x, y)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-18)
