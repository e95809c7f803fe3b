import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.core import FrozenDict
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jaxpriv

VALUES = st.sampled_from([0.0, -0.0, 1.0, -1.0, np.inf, -np.inf]) | st.floats(
    width=32, allow_nan=False, allow_subnormal=False
)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@given(arrays(np.float32, 20, elements=VALUES), st.integers(0, 40))
def test_the_top_share_is_that_of_a_stable_sort(values, fortieths):
    scores = {"b": [values[7:19].reshape(3, 4), values[19]], "a": values[:7], "empty": values[:0]}
    expected = np.zeros(20, bool)
    expected[np.argsort(-values.astype(float), kind="stable")[: (fortieths + 1) // 2]] = True
    np.testing.assert_array_equal(flat(jaxpriv.top_mask(scores, fortieths / 40)), expected)


def test_a_half_rounds_up_and_nan_comes_last():
    assert jaxpriv.top_mask(jnp.ones(100), 0.145).sum() == 15
    assert jax.jit(jaxpriv.top_mask)(jnp.array([np.nan, -np.inf, -np.nan]), 0.34).tolist() == [False, True, False]


def test_masks_work_under_jit_and_vmap_with_mixed_types():
    scores = {"a": jnp.arange(12, dtype=jnp.bfloat16).reshape(2, 6), "b": jnp.array([[9.5, 0], [0, 11.5]])}
    masks = jax.jit(jax.vmap(jaxpriv.top_mask))(scores, jnp.array([0.25, 0.125]))
    assert [np.flatnonzero(row).tolist() for row in np.hstack([masks["a"], masks["b"]])] == [[5, 6], [7]]
    rewound = jax.jit(jax.vmap(jaxpriv.rewind))(scores, jax.tree.map(jnp.negative, scores), masks)
    assert rewound["b"].tolist() == [[-9.5, 0], [0, -11.5]]
    assert rewound["a"].dtype == jnp.bfloat16


def test_rewinding_keeps_the_containers_and_types_of_the_params():
    params = FrozenDict(w=jnp.ones(2, jnp.bfloat16))
    rewound = jaxpriv.rewind(params, {"w": jnp.zeros(2)}, {"w": np.array([True, False])})
    assert (type(rewound), rewound["w"].dtype, rewound["w"].tolist()) == (FrozenDict, jnp.bfloat16, [0, 1])


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adamw(0.1, weight_decay=0.1),
        optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.1, momentum=0.9)),
        optax.chain(optax.add_noise(1.0, 0.0, jax.random.key(0)), optax.sgd(0.1)),
    ],
    ids=["adamw", "momentum", "noise"],
)
def test_frozen_entries_keep_their_bits(optimizer):
    start = {"w": jnp.array([-0.0, 0.0, 0.3, 0.7]), "b": jnp.array([1.0, -0.5], jnp.bfloat16)}

    def train(mask):
        frozen = jaxpriv.freeze(optimizer, mask)

        def step(_, carry):
            updates, state = frozen.update(jax.tree.map(jnp.cos, carry[0]), carry[1], carry[0])
            return optax.apply_updates(carry[0], updates), state

        return jax.lax.fori_loop(0, 5, step, (start, frozen.init(start)))[0]

    masks = {"w": np.array([[1, 1, 1, 0], [0, 0, 0, 1]], bool), "b": np.array([[1, 0], [0, 1]], bool)}
    for name, values in jax.jit(jax.vmap(train))(masks).items():
        bits = f"u{values.dtype.itemsize}"
        np.testing.assert_array_equal(np.asarray(values).view(bits) == np.asarray(start[name]).view(bits), masks[name])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxpriv.top_mask(jnp.ones(3), 3), "share from 0 to 1"),
        (lambda: jaxpriv.top_mask(jnp.ones(3), "3%"), "share from 0 to 1"),
        (lambda: jaxpriv.top_mask({"w": jnp.array([1, np.nan])}, 0.5), "'w' hold NaN"),
        (lambda: jaxpriv.top_mask({"rng": jax.random.key(0)}, 0.5), "only the trainable weights"),
        (lambda: jaxpriv.rewind(jnp.ones(3), jnp.zeros(3), jnp.ones(3)), "booleans"),
        (lambda: jaxpriv.freeze(optax.sgd(1), jnp.ones(3)).init(jnp.ones(3)), "booleans"),
        (lambda: jaxpriv.top_mask({}, 0.5), "0 scores"),
        (
            lambda: jaxpriv.rewind({"w": jnp.ones(3)}, {"w": jnp.ones(1)}, {"w": np.ones(3, bool)}),
            r"'w' is \[1\] in init_params",
        ),
        (lambda: jaxpriv.freeze(optax.sgd(1), {}).init({"w": jnp.ones(3)}), "'w' is absent in mask"),
    ],
)
def test_a_misfit_is_named(call, message):
    with pytest.raises(jaxpriv.InputError, match=message):
        call()
