import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxpriv
from jaxpriv.cwrf.scores import perturb

RANDOM = np.random.default_rng(0)
X, Y, REFERENCE = RANDOM.standard_normal((7, 4)), RANDOM.integers(3, size=7), RANDOM.standard_normal((5, 4))
TRAINED, INITIAL = ([RANDOM.standard_normal(shape) for shape in ((4, 6), (6,), (6, 3))] for _ in range(2))
KEY = jax.random.key(0)


def apply(params, x):
    return jnp.tanh(x @ params[0] + params[1][None]) @ params[2]


def probabilities(params, x):
    return special.softmax(np.tanh(x @ params[0] + params[1]) @ params[2])


def by_hand(params, x, wanted):
    """One record's gradient. Towards a one-hot row it is the cross-entropy's, and otherwise the divergence's."""
    hidden, error = np.tanh(x @ params[0] + params[1]), probabilities(params, x) - wanted
    back = (params[2] @ error) * (1 - hidden**2)
    return [np.outer(x, back), back, np.outer(hidden, error)]


def plain_loop(kl_weight, per_example, initial=INITIAL, steps=3, rate=0.3):
    params, scores = list(TRAINED), [0, 0, 0]
    for _ in range(steps):
        terms = [((1 - kl_weight) / 7, by_hand(params, x, np.eye(3)[y])) for x, y in zip(X, Y, strict=True)]
        terms += [(kl_weight / 5, by_hand(params, x, probabilities(initial, x))) for x in REFERENCE]
        for leaf in range(3):
            gradient = sum(weight * grads[leaf] for weight, grads in terms)
            size = sum(weight * abs(grads[leaf]) for weight, grads in terms) if per_example else abs(gradient)
            scores[leaf] = scores[leaf] + abs(params[leaf]) * size
            params[leaf] = params[leaf] - rate * gradient
    return scores


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"per_example": False}, {"per_example": True}, {"per_example": True, "micro_batch_size": 3}], ids=str
)
def test_pve_and_tfo_match_a_plain_loop(options):
    given = {"key": KEY, "steps": 3, "learning_rate": 0.3} | options
    pve = jaxpriv.pve_scores(apply, TRAINED, INITIAL, (X, Y), REFERENCE, **given)
    assert_close(pve, plain_loop(0.7, options["per_example"]))
    assert_close(jaxpriv.tfo_scores(apply, TRAINED, (X, Y), **given), plain_loop(0, options["per_example"]))


def test_scores_work_under_jit_and_vmap():
    def score(initial, kl_weight):
        options = {"steps": 3, "learning_rate": 0.3, "kl_weight": kl_weight, "per_example": True}
        return jaxpriv.pve_scores(apply, TRAINED, initial, (X, Y), REFERENCE, key=KEY, **options)

    both = jax.jit(jax.vmap(score))(list(map(np.stack, zip(INITIAL, TRAINED, strict=True))), jnp.array([0.7, 0.2]))
    assert_close([leaf[0] for leaf in both], plain_loop(0.7, True))
    assert_close([leaf[1] for leaf in both], plain_loop(0.2, True, TRAINED))


def test_small_batches_reach_every_record_and_follow_the_key():
    def score(key):
        options = {"steps": 1500, "batch_size": 2, "learning_rate": 0, "per_example": True}
        return jaxpriv.pve_scores(apply, TRAINED, INITIAL, (X, Y), REFERENCE, key=key, **options)[2] / 1500

    first, second = jax.vmap(score)(jax.random.split(KEY))
    np.testing.assert_allclose(first, plain_loop(0.7, True, steps=1)[2], rtol=0.1)
    assert not np.array_equal(first, second)


def test_perturbed_members_stand_in_for_a_missing_reference_set():
    records = jnp.arange(40)[:, None] * jnp.ones((1, 200), int)
    made = np.asarray(perturb(KEY, records))
    assert made.dtype == records.dtype
    assert all(len(set(row)) == 2 and 0.15 < (row != own).mean() < 0.45 for own, row in enumerate(made))
    without, on_members = (jaxpriv.pve_scores(apply, TRAINED, INITIAL, (X, Y), x, key=KEY)[0] for x in (None, X))
    assert np.isfinite(without).all()
    assert not np.allclose(without, on_members, rtol=0.01)


def test_per_example_memory_follows_the_micro_batch_and_not_the_batch():
    params, members = jnp.ones((64, 64)), (jnp.ones((512, 2, 64)), jnp.zeros(512, int))

    def working_bytes(batch_size, micro_batch_size):
        options = {"batch_size": batch_size, "per_example": True, "micro_batch_size": micro_batch_size}
        # Two tokens a record, so that its gradient is no single outer product.
        score = jax.jit(
            lambda *given: jaxpriv.tfo_scores(lambda w, x: jnp.tanh(x @ w).sum(1), *given, key=KEY, **options)
        )
        return score.lower(params, members).compile().memory_analysis().temp_size_in_bytes

    assert working_bytes(512, 32) < 1.6 * working_bytes(32, 32) < working_bytes(512, 512) / 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kl_weight": 2}, "from 0 to 1"),
        ({"steps": 0}, "1 or more"),
        ({"members": (X, Y + 1)}, "from 0 to 2"),
        ({"members": (X, np.eye(3)[Y])}, "one whole class number"),
        ({"reference_x": REFERENCE[:0]}, "reference_x has shape"),
        ({"reference_x": (X, Y)}, "reference_x is not an array"),
        ({"params": [*TRAINED[:2], Y]}, "'2' in params is int32"),
        ({"apply": lambda params, x: (apply(params, x), {})}, "one array of logits"),
        ({"init_params": INITIAL[:2]}, "init_params must be shaped"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"params": TRAINED, "init_params": INITIAL, "members": (X, Y), "reference_x": REFERENCE, "key": KEY}
    with pytest.raises(jaxpriv.InputError, match=message):
        jaxpriv.pve_scores(**{"apply": apply} | arguments | change)
