import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxpriv import InputError
from jaxpriv.inputs.labelled.examples import make_examples
from jaxpriv.models.catalog import ARCHITECTURES, build_model
from jaxpriv.models.given import is_plain_table
from tests import user_code
from tests.cases import blobs

X, Y = blobs(24)
EXAMPLES, KEY = make_examples({"x": X, "y": Y}), jax.random.key(0)
KERNEL, HEAD, MEANS = (np.random.default_rng(0).normal(size=size).astype("f4") for size in [(12, 32), (32, 3), 32])
BACKBONE = nn.Dense(32).bind({"params": {"kernel": KERNEL, "bias": MEANS}})


def sinusoids(positions, width, dtype="f4"):
    angles = np.arange(positions, dtype="f4")[:, None] * 1e-4 ** (np.arange(0, width, 2, dtype="f4") / width)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(positions, width).astype(dtype)


def linen(features):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            return nn.Dense(3)(features(self, x, train))

    return Net()


def loading(load):
    def build(num_classes, rngs):
        load(net := user_code.Nnx(num_classes, rngs), rngs)
        return net

    return build


def with_noise(key, shape, dtype):
    return KERNEL + jax.random.normal(key, shape)


def fetched(x):
    return x @ jax.pure_callback(lambda: KERNEL, jax.ShapeDtypeStruct(KERNEL.shape, "f4"))


GIVEN = {
    "backbone": loading(lambda net, rngs: net.layers[0].kernel.set_value(jnp.asarray(KERNEL))),
    "head": loading(lambda net, rngs: net.layers[1].kernel.set_value(HEAD)),
    "noise on top": loading(lambda net, rngs: net.layers[0].kernel.set_value(with_noise(rngs(), (12, 32), None))),
    "statistics": loading(lambda net, rngs: net.norm.mean.set_value(jnp.asarray(MEANS))),
    "frozen variable": loading(lambda net, rngs: setattr(net.layers[0], "kernel", nnx.Variable(jnp.asarray(KERNEL)))),
    "nnx instance": user_code.Nnx(3, nnx.Rngs(0)),
    "factory of an instance": lambda num_classes: user_code.Nnx(num_classes, nnx.Rngs(0)),
    "initialiser": linen(lambda net, x, train: nn.Dense(32, kernel_init=nn.initializers.constant(KERNEL))(x)),
    "noisy initialiser": linen(lambda net, x, train: nn.Dense(32, kernel_init=with_noise)(x)),
    "closure": linen(lambda net, x, train: x @ KERNEL),
    "jitted closure": linen(lambda net, x, train: jax.jit(lambda x: x @ KERNEL)(x)),
    "deep closure": linen(lambda net, x, train: jax.checkpoint(jax.jit(lambda x: x @ KERNEL))(x)),
    "branch": linen(lambda net, x, train: jax.lax.cond(x[0, 0] > 0, *[jax.jit(lambda x: x @ KERNEL)] * 2, x)),
    "only in training": linen(lambda net, x, train: x @ KERNEL[:, :12] if train else x),
    "collection": linen(lambda net, x, train: x @ net.variable("frozen", "kernel", lambda: KERNEL).value),
    "quantised": linen(lambda net, x, train: x @ (40 * KERNEL).astype("i1")),
    "callback": linen(lambda net, x, train: fetched(x)),
    "bound in a closure": linen(lambda net, x, train: BACKBONE(x)),
    "bound": nn.Dense(3).bind(nn.Dense(3).init(KEY, X)),
    "factory of a bound": lambda num_classes: nn.Dense(3).bind(nn.Dense(3).init(KEY, X)),
}
FRESH = {
    "linen": user_code.Linen,
    "nnx": user_code.Nnx,
    "own seed": lambda num_classes, rngs: user_code.Nnx(num_classes, nnx.Rngs(0)),
    "sinusoids": linen(lambda net, x, train: (x[..., None] + sinusoids(12, 16)[None]).reshape(len(x), -1)),
    "trained sinusoids": linen(lambda net, x, train: x @ net.param("table", lambda key: sinusoids(12, 16))),
    "orthogonal": linen(lambda net, x, train: nn.Dense(8, kernel_init=nn.initializers.orthogonal())(x)),
    "printing": linen(lambda net, x, train: (jax.debug.callback(print, x), x)[1]),
}


@pytest.mark.parametrize("name", [*GIVEN, *FRESH])
def test_weights_that_a_model_brings_are_found(name):
    assert build_model((GIVEN | FRESH)[name], EXAMPLES).given_weights == (name in GIVEN)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_built_in_models_are_fresh(name):
    x, y = blobs(24, (8, 8, 3))
    network = ARCHITECTURES[name].Network(ARCHITECTURES[name].Settings(), 3)
    assert not build_model(network, make_examples({"x": x, "y": y})).given_weights


def test_tables_that_follow_a_rule_are_no_weights():
    grid = np.hstack([np.repeat(sinusoids(4, 8), 4, axis=0), np.tile(sinusoids(4, 8), (4, 1))])
    tables = {
        "forget gate": np.repeat([0.0, 1, 0, 0], 16),
        "channel means": np.array([0.49139968, 0.48215827, 0.44653124]),
        "edge filter": np.outer([1, 2, 1], [-0.1, 0, 0.1]).astype("f4"),
        "identity": np.eye(40),
        "causal": np.triu(np.full((9, 9), -np.inf), 1),
        "mask": np.tril(np.ones((1, 1, 9, 9), bool)),
        "positions": np.arange(50),
        "frequencies": 1e-4 ** np.linspace(0, 1, 6, dtype="f4"),
        "window": np.hanning(64),
        "long": sinusoids(5000, 64),
        "short": sinusoids(3, 32),
        "half precision": sinusoids(50, 32, jnp.bfloat16),
        "cosines": sinusoids(128, 32)[:, 1::2],
        "grid with a class token": np.vstack([np.zeros(16), grid]).astype("f4"),
        "fourier": np.fft.fft(np.eye(16)),
    }
    assert [name for name, table in tables.items() if not is_plain_table(table)] == []


@pytest.mark.parametrize("shape", [(30,), (12, 3), (5, 5), (3, 3, 2, 8), (200, 2), (64, 64)])
def test_weights_of_any_scale_or_type_are_no_tables(shape):
    for seed in range(20):
        random = np.random.default_rng(seed)
        normal, uniform = random.normal(size=shape).astype("f4"), random.uniform(-1, 1, shape).astype("f4")
        kinds = [normal, uniform, 1e-6 * normal, 1 + 1e-3 * normal, normal.astype(jnp.bfloat16), normal * (uniform > 0)]
        if normal.size > 32:
            kinds += [np.sign(normal), normal > 0, (30 * normal).astype("i1")]
        assert not any(map(is_plain_table, kinds))


def test_a_bound_module_starts_from_its_variables():
    variables = jax.tree.map(lambda leaf: leaf + 1, user_code.Linen(3).init(KEY, X, train=False))
    start = build_model(user_code.Linen(3).bind(variables), EXAMPLES).model.init(jax.random.key(5), X)
    jax.tree.map(np.testing.assert_array_equal, {"params": start.params, **start.state}, variables)
    with pytest.raises(InputError, match="bound to lack state/batch_stats/BatchNorm_0/mean"):
        build_model(user_code.Linen(3).bind({"params": variables["params"]}), EXAMPLES)


def test_a_bound_part_is_refused_and_the_remedy_works():
    model = nn.Sequential([nn.Sequential([BACKBONE, nn.relu]), nn.Dense(3)])
    with pytest.raises(InputError, match="bound module in `layers`"):
        build_model(model, EXAMPLES)
    variables = model.init(KEY, X)
    variables["params"]["layers_0"]["layers_0"] = BACKBONE.variables["params"]
    start = build_model(model.bind(variables), EXAMPLES).model.init(KEY, X)
    np.testing.assert_array_equal(start.params["layers_0"]["layers_0"]["kernel"], KERNEL)
