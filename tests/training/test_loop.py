import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxpriv.compute.model import Weights
from jaxpriv.training import augment
from jaxpriv.training.loop import initial_state, run_steps, shuffled_batches
from jaxpriv.training.settings import TrainSettings, build_optimizer


@given(st.integers(1, 50), st.integers(1, 20), st.integers(1, 4))
def test_each_epoch_holds_each_member_once(count, batch_size, epochs):
    members = 3 * np.arange(count)
    batches = list(itertools.islice(shuffled_batches(members, batch_size, np.random.default_rng(0)), count * epochs))
    assert {len(batch) for batch in batches} == {batch_size}
    assert (np.sort(np.concatenate(batches).reshape(-1, count), axis=1) == members).all()


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
def test_steps_match_the_textbook_updates(optimizer):
    random = np.random.default_rng(0)
    x, y, rows = random.standard_normal((9, 2)), random.standard_normal(9), random.integers(9, size=(8, 3))
    tx = build_optimizer(TrainSettings(optimizer=optimizer, learning_rate=0.1, weight_decay=0.2, schedule="cosine"), 6)

    def gradient(state, batch):
        x, y = batch.fetch()
        return jax.value_and_grad(lambda w: (jnp.mean((x @ w - y) ** 2) / 2, {}), has_aux=True)(state.weights.params)

    state = initial_state(Weights(jnp.ones(2), {}), tx, jax.random.key(0))
    for part, count in ((rows, 2), (rows[2:], 4)):
        state = run_steps(gradient, tx, state, (jnp.asarray(x), jnp.asarray(y)), jnp.asarray(part), count)

    w, first, second = np.ones(2), 0, 0
    for step, batch in enumerate(rows[:6], 1):
        rate = 0.05 * (1 + np.cos(np.pi * (step - 1) / 6))
        slope = x[batch].T @ (x[batch] @ w - y[batch]) / 3 + 0.2 * w * (optimizer != "adamw")
        first, second = 0.9 * first + slope, 0.999 * second + 0.001 * slope**2
        adam = 0.1 * first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.999**step))
        w = w - rate * {"sgd": first, "adam": adam, "adamw": adam + 0.2 * w}[optimizer]
    np.testing.assert_allclose(state.weights.params, w, atol=1e-4)


def test_every_step_has_its_own_key():
    def gradient(state, batch):
        drawn = jnp.roll(state.weights.state, 1).at[0].set(jax.random.uniform(state.step_key()))
        return (jnp.zeros(()), drawn), jnp.ones(())

    state = initial_state(Weights(jnp.ones(()), jnp.zeros(4)), optax.sgd(1), jax.random.key(0))
    for _ in range(2):
        state = run_steps(gradient, optax.sgd(1), state, jnp.zeros(1), jnp.zeros((2, 1), int), 2)
    assert len(set(state.weights.state.tolist()) - {0}) == 4


@pytest.mark.parametrize("shape", [(5, 5, 2), (5, 5)])
def test_queries_are_exactly_the_crops_and_mirrors_of_training(shape):
    image = np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)][: len(shape)])
    crops = [padded[down : down + 5, right : right + 5] for down in range(3) for right in range(3)]
    expected = {view.tobytes() for crop in crops for view in (crop, crop[:, ::-1])}
    augmentation = augment.built_in(crop=True, mirror=True, padding=1)
    drawn = np.asarray(augmentation.random(jax.random.key(0), jnp.stack([image] * 300)))
    views = [np.asarray(view(image)) for view in augmentation.views]
    assert {each.tobytes() for each in drawn} == {each.tobytes() for each in views} == expected
    np.testing.assert_array_equal(views[:2], [image, image[:, ::-1]])
