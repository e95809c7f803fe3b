"""XLA's own settings get the first 96 rows of this product wrong in most runs, given two cores."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from jaxpriv.compute.devices import Layout, compile_for_group
from jaxpriv.compute.trees import shapes
from tests.cases import ROOT

RUNS = 6


def product_after_a_loop(own, shared):
    small = jax.lax.fori_loop(0, 1500, lambda _, each: jnp.tanh(each @ shared[0]), shared[0])
    return (shared[1] + 1e-9 * small[0, 0]).T @ own


def count_right_runs():
    random, layout = np.random.default_rng(0), Layout(1, 1)
    own, *shared = (random.standard_normal(shape, np.float32) for shape in ((1024, 128), (256, 256), (1024, 8192)))
    program = compile_for_group(product_after_a_loop, shapes(own), shapes(shared), layout)
    inputs, large = (layout.spread(own[None]), layout.share(shared)), jnp.ones((1000, 1000))
    busy = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, each: jnp.sin(each), x))
    with ThreadPoolExecutor(1) as pool:
        runs = pool.submit(lambda: [np.asarray(program.run(*inputs))[0] for _ in range(RUNS)])
        while not runs.done():
            busy(large).block_until_ready()
    expected = shared[1].T @ own
    return sum(np.abs(each - expected).max() < 1e-2 for each in runs.result())


def test_a_product_after_a_long_loop_is_right_while_another_program_runs():
    # The idle threads of virtual devices would hide the fault.
    settings = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": ""}
    line = [sys.executable, "-m", "tests.compute.test_busy_cpu"]
    assert int(subprocess.run(line, env=settings, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout) == RUNS


if __name__ == "__main__":
    print(count_right_runs())
