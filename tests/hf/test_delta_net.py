"""Gated DeltaNet's chunks against its recurrence, and what packing must keep apart."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from jaxpriv.language.delta_rule import Tokens, convolve, delta_rule, text_starts
from jaxpriv.tuning.batches import BatchShape, pack_update
from jaxpriv.tuning.gradients import Noise, Update, plain_gradient, private_gradient
from jaxpriv.tuning.losses import Network
from tests import tracking
from tests.language import FIXTURES, load

# Texts that start inside a chunk and at its edge, span three chunks, or are shorter than the convolution.
SEGMENTS = np.array([np.repeat(range(5), sizes) for sizes in ([5, 1, 2, 140, 2], [64, 63, 1, 1, 21])])
STARTS = np.diff(SEGMENTS, prepend=-1) != 0


def random_tokens(seed):
    random = np.random.default_rng(seed)
    query, key, value = random.normal(size=(3, *SEGMENTS.shape, 2, 4))
    key[:, 20:60] = key[:, 20:21]  # A repeated token makes a series for the inverse blow up.
    log_decay = -random.exponential(size=key.shape[:3]) * [0.01, 30]
    key /= np.linalg.norm(key, axis=-1, keepdims=True)
    return Tokens(query, key, value[..., :3], log_decay, random.uniform(0.5, 1, key.shape[:3]))


def test_chunks_give_what_the_recurrence_does_and_no_text_reaches_another():
    tokens, initial = random_tokens(0), np.random.default_rng(1).normal(size=(2, 2, 4, 3))
    expected, states = np.zeros(tokens.value.shape), initial.copy()
    for row, place, head in np.ndindex(tokens.strength.shape):
        query, key, value, log_decay, strength = (each[row, place, head] for each in tokens)
        state = np.exp(log_decay) * (initial if STARTS[row, place] else states)[row, head]
        states[row, head] = state + np.outer(key, strength * (value - key @ state))
        expected[row, place, head] = query @ states[row, head]
    run = jax.jit(lambda tokens: delta_rule(tokens, text_starts(SEGMENTS), initial))
    outputs, last = run(tokens)
    np.testing.assert_allclose(outputs, expected, atol=2e-5)
    np.testing.assert_allclose(last, states, atol=2e-5)

    kept, changed = SEGMENTS == 3, random_tokens(2)
    for new, old in zip(changed, tokens, strict=True):
        new[kept] = old[kept]
    np.testing.assert_array_equal(np.asarray(run(changed)[0])[kept], np.asarray(outputs)[kept])


def test_the_convolution_starts_each_text_from_the_given_inputs():
    x, kernel, recent = (np.random.default_rng(0).normal(size=size) for size in ((2, 150, 1), (1, 4), (2, 3, 1)))
    outputs, last = jax.jit(convolve)(x, kernel, STARTS, recent)
    for row, text in np.ndindex(2, 5):
        inputs = np.concatenate([recent[row, ::-1, 0], x[row, SEGMENTS[row] == text, 0]])
        np.testing.assert_allclose(outputs[row, SEGMENTS[row] == text, 0], np.correlate(inputs, kernel[0]), atol=1e-5)
        if text == 4:
            np.testing.assert_allclose(last[row, :, 0], inputs[:-4:-1], atol=1e-6)


@pytest.mark.slow
def test_dp_sgd_clips_each_packed_record_as_if_it_were_alone():
    base, examples, random = load(FIXTURES / "qwen3.5")[0], tracking.random_examples()[:7], np.random.default_rng(0)
    trainable = tracking.lora_tuning(base, examples).trainable
    trained = jax.tree.map(lambda leaf: random.normal(0, 0.05, leaf.shape).astype("f4"), trainable.start)
    model = Network(base.architecture, True, "float32", False, False), trained, trainable.fixed

    def update(chosen, shape):
        return Update(*pack_update([[each] for each in chosen], shape, "units"), 0.0, jax.random.key(0))

    plain, private = jax.jit(plain_gradient, static_argnums=0), jax.jit(private_gradient, static_argnums=0)
    alone = np.array([ravel_pytree(plain(*model, update([each], BatchShape(1, 1, 24, 1)))[1])[0] for each in examples])
    norms = np.linalg.norm(alone, axis=1)
    clip = float(np.median(norms))
    found = private(*model, update(examples, BatchShape(2, 1, 80, 7)), Noise(clip, 0.0, 4.0))[1]
    np.testing.assert_allclose(ravel_pytree(found)[0], np.minimum(clip / norms, 1) @ alone / 4, atol=2e-5)
