"""Peak memory of per-example work on a small ViT, by batch and micro-batch, and of `top_mask` on 100 million scores."""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np

VIT = {"patch": 8, "width": 96, "depth": 2}


def images() -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.random((2400, 32, 32, 3), np.float32), random.integers(10, size=2400)


def dp_step(batch: int, micro_batch: int) -> None:
    from benchmarks.training import plan_study
    from jaxpriv.sweep.work import prepare_work

    defense = {"name": "dp_sgd", "noise_multiplier": 5, "micro_batch_size": micro_batch}
    config = {"model": {"name": "vit", **VIT}, "train": {"batch_size": batch}, "defense": defense}
    work = prepare_work(plan_study(config, images()).sweep)
    (trainer,) = work.trainers.values()
    trainer.train(work.groups[0].jobs, (), lambda _: None, steps=1)


def pve_step(batch: int, micro_batch: int) -> None:
    import jax

    import jaxpriv
    from jaxpriv.models import vit

    (x, y), network, key = images(), vit.Network(vit.Settings(**VIT), 10), jax.random.key(0)
    params = network.init(key, x[:1])
    options = {"steps": 1, "batch_size": batch, "per_example": True, "micro_batch_size": micro_batch}
    jax.block_until_ready(jaxpriv.pve_scores(network.apply, params, params, (x, y), x, key=key, **options))


def top_mask(millions: int) -> None:
    import jax

    import jaxpriv

    random = np.random.default_rng(0)
    scores = [random.standard_normal(10**6, np.float32) for _ in range(millions)]
    began = time.perf_counter()
    masks = jax.block_until_ready(jaxpriv.top_mask(scores, 0.03))
    print(f"{sum(np.count_nonzero(mask) for mask in masks):,} selected in {time.perf_counter() - began:.0f} s")


def measured(work: Callable[..., None], *arguments: int) -> float:
    work(*arguments)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def peak(work: Callable[..., None], *arguments: int) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return f"a peak of {fresh.submit(measured, work, *arguments).result():.2f} GiB"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for work in (dp_step, pve_step):
        for batch, micro_batch in ((64, 16), (1024, 16), (1024, 1024)):
            print(f"{work.__name__}, batch {batch}, micro-batch {micro_batch}: {peak(work, batch, micro_batch)}")
    print(f"top_mask on 100 million scores: {peak(top_mask, 100)}")


if __name__ == "__main__":
    main()
