import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

import jaxpriv
from jaxpriv.compute.trees import count_entries
from jaxpriv.inputs.labelled.examples import make_examples
from jaxpriv.models import cnn, mlp, resnet, vit
from jaxpriv.models.catalog import ARCHITECTURES, build_model
from tests import user_code
from tests.cases import blobs, small_config

SHAPE = (8, 8, 3)
MODELS = {
    "mlp": mlp.Network(mlp.Settings((8,), dropout=0.5), 3),
    "cnn": cnn.Network(cnn.Settings((4, 4), 8), 3),
    "resnet18": resnet.Network(resnet.Settings(width=2), 3),
    "resnet18 with groups": resnet.Network(resnet.Settings("group", width=3), 3),
    "vit": vit.Network(vit.Settings(width=8, depth=1, heads=2, dropout=0.5), 3),
    "linen": user_code.Linen,
    "linen with a field": user_code.ModeAsField,
    "nnx": lambda num_classes, rngs: user_code.Nnx(num_classes, rngs, 192),
}
RANDOM = {"mlp", "vit", "linen", "linen with a field", "nnx"}


def examples(shape=SHAPE, classes=3):
    return make_examples(dict(zip("xy", blobs(24, shape, classes), strict=True)))


def test_every_built_in_model_is_covered():
    assert set(ARCHITECTURES) <= set(MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_a_record_scores_the_same_alone_and_only_training_is_random(name):
    x, model = examples().x, build_model(MODELS[name], examples()).model
    init, apply, logits = jax.jit(model.init), jax.jit(model.apply), jax.jit(model.logits)
    weights = init(jax.random.key(0), x)
    assert not np.allclose(logits(weights, x), logits(init(jax.random.key(1), x), x))
    np.testing.assert_allclose(logits(weights, x[:1]), logits(weights, x)[:1], atol=1e-4)

    (first, state), (second, _) = (apply(weights, x, jax.random.key(seed)) for seed in (1, 2))
    assert np.array_equal(first, second) == (name not in RANDOM)
    moved = jax.tree.leaves(jax.tree.map(lambda old, new: bool((old != new).any()), weights.state, state))
    assert (bool(moved) and all(moved)) == (name in ("resnet18", "linen", "nnx"))


def test_resnet18_has_the_published_size():
    built = build_model(resnet.Network(resnet.Settings(), 10), examples((32, 32, 3), 10))
    assert count_entries(built.shapes.params) == 11_173_962


def test_the_cnn_is_the_usual_one_with_the_usual_weights():
    class Usual(nn.Module):
        @nn.compact
        def __call__(self, x):
            for _ in range(2):
                x = nn.max_pool(nn.relu(nn.Conv(4, (3, 3))(x)), (2, 2), (2, 2))
            x = nn.relu(nn.Dense(8)(x.reshape(len(x), -1)))
            return nn.Dense(3)(x)

    x = examples((9, 10, 3)).x
    variables = jax.tree.map(lambda leaf: leaf + 0.05, Usual().init(jax.random.key(0), x))
    np.testing.assert_allclose(MODELS["cnn"].apply(variables, x), Usual().apply(variables, x), rtol=1e-5)
    # A flat image ties the corners of its windows.
    x = np.concatenate([x[:4], np.ones_like(x[:1])])
    ours, usual = (
        jax.jit(jax.grad(lambda *given, model=model: jax.numpy.sin(model.apply(*given)).sum(), (0, 1)))(variables, x)
        for model in (MODELS["cnn"], Usual())
    )
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5), ours, usual)


class Wrapped(nn.Module):
    after: object

    @nn.compact
    def __call__(self, x):
        return self.after(nn.Dense(3)(x))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Wrapped(lambda x: nn.Dropout(0.5, deterministic=False)(x)), "follow an argument named `train`"),
        (Wrapped(lambda x: nn.BatchNorm(use_running_average=False)(x)), "follow an argument named `train`"),
        (Wrapped(lambda x: x - x.mean(axis=0, keepdims=True)), "depends on the rest of its batch"),
        (Wrapped(nn.softmax), "returns probabilities"),
        (Wrapped(lambda x: x[:, :2]), "the data has 3 classes"),
        (Wrapped(lambda x: (x, x)), "one array"),
        (MODELS["cnn"], "Use mlp for tables"),
        (user_code.Nnx(3, nnx.Rngs(0), inputs=5), r"cannot evaluate records of shape \[12\]"),
        (lambda num_classes: "model", "must be a Flax"),
    ],
)
def test_a_model_that_would_give_wrong_scores_is_refused(model, message):
    config = small_config(train={"epochs": 1}, shadows={"count": 2}, attacks={"names": ["loss"]})
    with pytest.raises(jaxpriv.InputError, match=message):
        jaxpriv.audit(config, data=blobs(), model=model)


class WidthFirst(nn.Module):
    width: int = 16
    num_classes: int = 3

    @nn.compact
    def __call__(self, x):
        split = nn.with_partitioning(nn.initializers.lecun_normal(), (None, "model"))
        return nn.Dense(self.num_classes)(nn.Dense(self.width, kernel_init=split)(x))


def split_linear(num_classes, rngs):
    return nnx.Linear(12, num_classes, kernel_init=nnx.with_partitioning(nn.initializers.ones, ("in", None)), rngs=rngs)


@pytest.mark.parametrize(
    "factory",
    [
        WidthFirst,
        lambda *, num_classes: WidthFirst(16, num_classes),
        lambda k: WidthFirst(16, k),
        lambda w=16: WidthFirst(w),
    ],
)
def test_the_number_of_classes_never_lands_in_another_argument(factory):
    assert count_entries(build_model(factory, examples((12,))).shapes.params) == 13 * 16 + 17 * 3


@pytest.mark.parametrize("model", [WidthFirst, split_linear])
def test_a_model_with_partitioning_annotations_trains(model):
    config = small_config(shadows={"count": 2}, attacks={"names": ["loss"]})
    assert jaxpriv.audit(config, data=blobs(), model=model).subjects[0].utility["train_accuracy"] > 0.6
