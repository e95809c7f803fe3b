import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpriv.compute import accelerated, devices


@pytest.fixture(autouse=True)
def _as_one_accelerator(monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    yield
    accelerated._fuses.cache_clear()
    accelerated._splits_products.cache_clear()


@pytest.mark.parametrize(("offered", "used"), [("F32_F32_F32", True), ("F16_F16_F16", False), ("TF32_TF32_F32", False)])
def test_products_that_lose_digits_or_do_not_run_are_not_used(monkeypatch, offered, used):
    accelerated._splits_products.cache_clear()
    monkeypatch.setattr(accelerated, "_SPLIT_PRODUCTS", offered)
    assert accelerated.exact_precision() == (offered if used else "highest")


@pytest.mark.parametrize("kernel", ["absent", "right", "blind to the mask"])
def test_fused_attention_is_used_only_if_it_runs_and_agrees(monkeypatch, kernel):
    plain = jax.nn.dot_product_attention

    def stand_in(*inputs, mask, implementation=None, **options):
        return plain(*inputs, mask=None if implementation and kernel != "right" else mask, **options)

    if kernel != "absent":
        monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    x, visible = np.random.default_rng(0).standard_normal((1, 8, 2, 8), np.float32), np.tri(8, dtype=bool)[None, None]
    traced = jax.make_jaxpr(lambda x: accelerated.attend(x, x, x, jnp.array(visible), "bfloat16"))(x)
    assert ("bf16" in str(traced)) == (kernel == "right")
