import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx, traverse_util
from flax.core import FrozenDict

import jaxpriv
from jaxpriv.compute.trees import by_path
from tests.cases import blobs

(X, Y), KEY = blobs(40), jax.random.key(0)
LINEN = nn.Sequential([nn.Dense(8), nn.BatchNorm(use_running_average=True), nn.relu, nn.Dense(3)])
VARIABLES = LINEN.init(KEY, X) | {"frozen": {"table": jnp.ones(5)}}
NNX = nnx.Sequential(
    nnx.Linear(12, 8, rngs=(RNGS := nnx.Rngs(0))), nnx.BatchNorm(8, rngs=RNGS), nnx.Linear(8, 3, rngs=RNGS)
)
NNX.eval()
TRAINABLE = 13 * 8 + 2 * 8 + 9 * 3


def moved(tree):
    return jax.tree.map(lambda leaf: 1.3 * leaf + 0.01, tree)


def is_fixed(path):
    return bool({"mean", "var", "table"} & set(path.split("/")))


@pytest.mark.parametrize(
    "tree",
    [
        VARIABLES,
        FrozenDict(VARIABLES),
        {"model": VARIABLES},
        traverse_util.flatten_dict(VARIABLES, sep="/"),
        NNX,
        nnx.state(NNX),
        nnx.split(NNX, nnx.Param, ...)[1:],
        nnx.to_pure_dict(nnx.state(NNX)),
    ],
    ids=["linen", "frozen", "nested", "flat", "module", "state", "split", "pure"],
)
def test_only_trainable_weights_are_counted_selected_and_rewound(tree):
    mask = by_path(jaxpriv.top_mask(tree, 1.0))
    assert all((np.asarray(leaf) != is_fixed(path)).all() for path, leaf in mask.items())
    assert sum(leaf.sum() for leaf in jax.tree.leaves(jaxpriv.top_mask(tree, 0.1))) == round(0.1 * TRAINABLE)
    everything = jax.tree.map(lambda leaf: np.ones(leaf.shape, bool), tree)
    for path, leaf in by_path(jaxpriv.rewind(moved(tree), tree, everything)).items():
        np.testing.assert_array_equal(leaf, by_path(moved(tree) if is_fixed(path) else tree)[path])


def test_a_weight_may_be_called_mean():
    assert all(jax.tree.leaves(jaxpriv.top_mask({"params": {"mean": jnp.ones(1), "var": jnp.ones(1)}}, 1.0)))


def test_linen_variables_score_as_their_params_do_with_the_statistics_held():
    trained, options = moved(VARIABLES), {"key": KEY, "steps": 3, "learning_rate": 0.5}
    whole = jaxpriv.tfo_scores(LINEN.apply, trained, (X, Y), **options)
    alone = jaxpriv.tfo_scores(
        lambda own, x: LINEN.apply(trained | {"params": own}, x), trained["params"], (X, Y), **options
    )
    jax.tree.map(np.testing.assert_allclose, whole["params"], alone)
    assert not any(leaf.any() for leaf in jax.tree.leaves(whole["batch_stats"]))


def test_an_nnx_state_has_no_scores_for_its_statistics():
    graph, state = nnx.split(NNX)
    scores = jaxpriv.pve_scores(
        lambda state, x: nnx.merge(graph, state)(x), moved(state), state, (X, Y), X, key=KEY, steps=2, per_example=True
    )
    assert all(leaf.any() != is_fixed(path) for path, leaf in by_path(scores).items())
