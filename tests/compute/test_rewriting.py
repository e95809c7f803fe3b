from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpriv.compute.cpu import convolutions, switch, threefry, winograd
from jaxpriv.compute.cpu.rewriting import for_cpu
from jaxpriv.compute.gradients import micro_batch_size
from jaxpriv.errors import InputError


def with_gradients(x, kernel, stride, padding):
    numbers = ("NHWC", "HWIO", "NHWC")
    convolve = partial(jax.lax.conv_general_dilated, window_strides=stride, padding=padding, dimension_numbers=numbers)
    out, back = jax.vjp(convolve, x, kernel)
    return out, *back(jnp.sin(out))


def spy(monkeypatch, module, *names):
    used = set()

    def noted(name, real, *given, **options):
        used.add(name)
        return real(*given, **options)

    for name in names:
        real = getattr(module, name)
        monkeypatch.setattr(module, name, partial(noted, name, real))
    return used


def assert_same(function, *arguments):
    for ours, plain in zip(jax.jit(for_cpu(function))(*arguments), jax.jit(function)(*arguments), strict=True):
        assert ours.shape == plain.shape
        assert np.linalg.norm(ours - plain) <= 2e-5 * np.linalg.norm(plain)


def arrays(images, window, features):
    random = np.random.default_rng(0)
    kernel = random.standard_normal((*window, images[-1], features), np.float32) / np.float32(images[-1] * 3)
    return random.standard_normal(images, np.float32), kernel


@pytest.mark.parametrize(("images", "padding"), [((37, 9, 7, 32), "SAME"), ((3, 14, 6, 33), "VALID")])
def test_winograds_method_gives_the_direct_sums(images, padding, monkeypatch):
    monkeypatch.setattr(convolutions, "_FEWEST_PRODUCTS", 0)
    used = spy(monkeypatch, winograd, "convolve", "kernel_gradient")
    assert_same(partial(with_gradients, stride=(1, 1), padding=padding), *arrays(images, (3, 3), 34))
    assert used == {"convolve", "kernel_gradient"}


@pytest.mark.parametrize(
    ("window", "stride", "padding"), [((3, 3), (2, 2), "SAME"), ((1, 1), (2, 2), "SAME"), ((2, 5), (3, 2), "VALID")]
)
def test_a_strided_layer_and_its_gradients_are_the_same_with_channels_last(window, stride, padding, monkeypatch):
    used = spy(monkeypatch, convolutions, "_channels_last")
    assert_same(partial(with_gradients, stride=stride, padding=padding), *arrays((2, 12, 11, 9), window, 4))
    assert used


@pytest.mark.parametrize("stride", [(1, 1), (2, 1)])
def test_each_records_own_gradient_is_the_same_from_patches(stride, monkeypatch):
    used, (x, kernel) = spy(monkeypatch, convolutions, "_by_group"), arrays((5, 1, 9, 8, 10), (3, 2), 4)
    assert_same(jax.vmap(partial(with_gradients, stride=stride, padding="SAME"), (0, None)), x, kernel)
    assert used


@pytest.mark.parametrize("kind", [jnp.uint8, jnp.uint16, jnp.uint32])
def test_random_bits_are_jaxs_own(kind):
    def draw(keys):
        return jax.random.bits(keys[0], (130, 127), kind), jax.vmap(lambda key: jax.random.normal(key, (6000,)))(keys)

    keys = jax.random.split(jax.random.key(5), 3)
    assert "random_bits[" not in str(jax.make_jaxpr(for_cpu(draw))(keys)).replace("name=random_bits", "")
    jax.tree.map(np.testing.assert_array_equal, jax.jit(for_cpu(draw))(keys), jax.jit(draw)(keys))


@pytest.mark.parametrize(("groups", "expected"), [(1, 16), (8, 1)])
def test_records_go_alone_only_through_convolutions_with_no_fast_form(groups, expected, monkeypatch):
    def loss(kernel, image):
        options = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": groups}
        return jnp.sin(jax.lax.conv_general_dilated(image[None], kernel, (1, 1), "SAME", **options)).sum()

    monkeypatch.setattr("jaxpriv.compute.gradients.on_cpu", lambda: True)
    assert micro_batch_size(loss, jnp.zeros((3, 3, 8 // groups, 8)), jnp.zeros((4, 9, 9, 8))) == expected


def all_that_is_rewritten():
    """Is only traced."""
    images, kernel = arrays((2, 8, 8, 32), (3, 3), 32)
    layers = [with_gradients(images, kernel, stride, "SAME") for stride in ((1, 1), (2, 2))]
    by_record = jax.vmap(partial(with_gradients, stride=(1, 1), padding="SAME"), (0, None))(images[:, None], kernel)
    return layers, by_record, jax.random.bits(jax.random.key(0), (2**14,))


def test_the_switch_turns_off_just_the_rewrites_that_it_names(monkeypatch):
    monkeypatch.setattr(convolutions, "_FEWEST_PRODUCTS", 0)
    functions = {
        "channels_last": (convolutions, "_channels_last"),
        "winograd": (winograd, "convolve"),
        "winograd_gradient": (winograd, "kernel_gradient"),
        "patches": (convolutions, "_by_group"),
        "random_bits": (threefry, "random_bits"),
    }

    def used_without(off):
        with monkeypatch.context() as patch:
            patch.setenv(switch.VARIABLE, off)
            used = {rewrite: spy(patch, *place) for rewrite, place in functions.items()}
            jax.make_jaxpr(for_cpu(all_that_is_rewritten))()
        return {rewrite for rewrite, calls in used.items() if calls}

    assert used_without("") == set(switch.Rewrite)
    assert used_without("all") == set()
    assert used_without("channels_last") == {"random_bits"}
    assert used_without("winograd,patches") == {"channels_last", "winograd_gradient", "random_bits"}
    assert used_without("winograd_gradient, random_bits") == {"channels_last", "winograd", "patches"}
    with pytest.raises(InputError, match=r"holds vinograd\. Give all, or some of: channels_last, winograd"):
        used_without("vinograd")
