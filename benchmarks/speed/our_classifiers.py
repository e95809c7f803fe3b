"""jaxpriv's side of the rows on classifiers."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

import jaxpriv
from benchmarks.speed.side import COMPARED_STEPS
from benchmarks.training import plan_study
from jaxpriv.compute.model import Weights
from jaxpriv.compute.trees import by_path, from_paths
from jaxpriv.sweep.threads import run_in_threads
from jaxpriv.sweep.work import prepare_work


def steps(folder: Path, models: int, noise: float | None = None) -> Callable:
    """Trains as a sweep does. The answer is how far each weight moved."""
    sweep, given = plan_study(folder / "config.yaml").sweep, np.load(folder / "models.npz")
    if noise is not None:  # Set after the accounting, which has no use for so faint a noise.
        object.__setattr__(sweep.requests[0].stage.recipe.method.dp, "noise_multiplier", noise)
    work, count = prepare_work(replace(sweep, requests=sweep.requests[:models])), len(given["0/batches"])
    (trainer,) = work.trainers.values()

    def train_all(steps: int) -> dict:
        trained = {}

        def train(number: int, check: object) -> None:
            weights = trainer.train(work.groups[number].jobs, (), lambda _: None, steps=steps)
            trained[number] = jax.block_until_ready(weights.params)

        run_in_threads(train, range(models), work.threads)
        return trained

    def answer(trained: dict) -> np.ndarray:
        return np.concatenate(
            [
                (leaf[0] - given[f"{number}/{path}"]).ravel()
                for number in range(models)
                for path, leaf in sorted(by_path(jax.device_get(trained[number])).items())
            ]
        )

    def run() -> Callable:
        train_all(count)
        return lambda: answer(train_all(min(count, COMPARED_STEPS)))

    return run


def pve(folder: Path, batch: int, steps: int, kl_weight: float, rate: float) -> Callable:
    """With just one batch of each kind of record, every step takes them all."""
    setup = plan_study(folder / "config.yaml").sweep.requests[0].stage.recipe.method.setup
    given = dict(np.load(folder / "models.npz"))
    like, x, y = setup.shapes.params, given["x"], given["y"]
    weights = [from_paths({path: given[f"{number}/{path}"] for path in by_path(like)}, like) for number in (0, 1)]
    options = {"steps": steps, "batch_size": batch, "kl_weight": kl_weight, "learning_rate": rate, "per_example": True}

    def apply(params: dict, x: jax.Array) -> jax.Array:
        return setup.model.logits(Weights(params, {}), x)

    score = jax.jit(lambda *inputs: jaxpriv.pve_scores(apply, *inputs, key=jax.random.key(0), **options))

    def run() -> np.ndarray:
        scores = score(*weights, (x[:batch], y[:batch]), x[batch : 2 * batch])
        return np.concatenate([np.ravel(leaf) for _, leaf in sorted(by_path(scores).items())])

    return run
