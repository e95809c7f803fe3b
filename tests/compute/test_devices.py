import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpriv.compute.devices import Layout, compile_for_group
from jaxpriv.compute.trees import by_path, from_paths, shapes, stack
from jaxpriv.runs.store import FolderStore
from jaxpriv.storage import as_path

LAYERS = {
    "strided": (nn.Conv(4, (3, 3), 2), (2, 7, 6, 4)),
    "grouped and dilated": (nn.Conv(4, (3, 2), feature_group_count=2, kernel_dilation=2), (2, 7, 6, 4)),
    "transposed": (nn.ConvTranspose(3, (3, 3), (2, 2)), (2, 4, 4, 2)),
    "one-dimensional": (nn.remat(nn.Conv)(3, (3,)), (2, 9, 2)),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("layout", [Layout(4, 1), Layout(2, 2)], ids=str)
def test_convolutions_in_a_loop_keep_their_values_and_take_the_fast_form(name, layout):
    layer, shape = LAYERS[name]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    params = [jax.tree.map(lambda leaf, n=n: leaf + n / 10, layer.init(jax.random.key(0), x)) for n in range(4)]

    def descend(start, count):
        def step(_, values):
            grads = jax.grad(lambda values: jnp.tanh(layer.apply(*values)).mean())(values)
            return jax.tree.map(jnp.subtract, values, grads)

        return jax.lax.fori_loop(0, count, step, start)

    program = compile_for_group(descend, shapes((params[0], x)), shapes(np.int32(3)), layout)
    found = program.run(layout.spread(stack([(each, x) for each in params])), np.int32(3))
    assert len(found[1].sharding.device_set) == layout.devices
    expected = stack([jax.jit(descend)((each, x), 3) for each in params])
    jax.tree.map(lambda ours, plain: np.testing.assert_allclose(ours, plain, atol=1e-5), found, expected)
    text = program.run.as_text()
    assert not re.search("all-reduce|all-gather|collective", text)
    if name == "strided" and layout.per_device == 1:
        assert set(re.findall(r"dim_labels=([\w>-]+)", text)) == {"b01f_01io->b01f"}


def test_bfloat16_weights_survive_the_store(tmp_path):
    tree, store = {"w": np.asarray(jnp.array([0.5, -3], jnp.bfloat16))}, FolderStore(as_path(tmp_path))
    store.write("weights", by_path(tree))
    assert from_paths(store.read("weights"), tree)["w"].astype(float).tolist() == [0.5, -3]
