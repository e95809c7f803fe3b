"""Classifiers on random records. Like the other jobs, these use only public functions and documented files."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxpriv

Arrays = dict[str, np.ndarray]

_CLASSES = 10
_ROW, _IMAGE = (446,), (16, 16, 3)
# A few steps of SGD. Adam would turn the rounding of a gradient near zero into a whole step.
_TRAIN = {"epochs": 2, "batch_size": 64, "optimizer": "sgd", "learning_rate": 0.01}
# Both devices draw the same noise. It is kept small, so that it cannot hide a wrong gradient.
_PRIVATE = {"name": "dp_sgd", "noise_multiplier": 0.01, "clip": 10}


def mlp(folder: Path) -> Arrays:
    return _audit(folder, {"name": "mlp"}, _records(2048, _ROW), 16, attacks={"names": ["loss", "gradnorm"]})


def cnn(folder: Path) -> Arrays:
    return _audit(folder, {"name": "cnn"}, _records(512, _IMAGE), 4, train=_TRAIN | {"augment": ["crop", "mirror"]})


def resnet(folder: Path) -> Arrays:
    # On an accelerator, the trial of layouts would compile it several times.
    shadows = {"count": 2, "population": 0, "per_device": 1}
    train = _TRAIN | {"learning_rate": 0.001}
    return _audit(folder, {"name": "resnet18", "width": 16}, _records(256, _IMAGE), 2, shadows=shadows, train=train)


def private_mlp(folder: Path) -> Arrays:
    return _audit(folder, {"name": "mlp"}, _records(2048, _ROW), 4, defense=_PRIVATE)


def private_cnn(folder: Path) -> Arrays:
    return _audit(folder, {"name": "cnn"}, _records(512, _IMAGE), 2, defense=_PRIVATE)


def cwrf(folder: Path) -> Arrays:
    return _audit(folder, {"name": "mlp"}, _records(2048, _ROW), 4, cwrf={"score_steps": 5, "score_batch_size": 64})


def weight_scores(_: Path) -> Arrays:
    """Per-example PVE and TFO of a two-layer network."""
    (x, y), random, key = _records(1024, _ROW), np.random.default_rng(1), jax.random.key(0)
    shapes = ((*_ROW, 128), (128, _CLASSES))
    params, initial = ([0.05 * random.standard_normal(shape, np.float32) for shape in shapes] for _ in range(2))
    members, options = (x[:512], y[:512]), {"key": key, "steps": 10, "per_example": True}

    def apply(params: list[jax.Array], x: jax.Array) -> jax.Array:
        return jax.nn.relu(x @ params[0]) @ params[1]

    scores = {
        "PVE": jaxpriv.pve_scores(apply, params, initial, members, x[512:], **options),
        "TFO": jaxpriv.tfo_scores(apply, params, members, **options),
    }
    return {f"{name} of layer {number}": layer for name in scores for number, layer in enumerate(scores[name])}


def stored_scores(folder: Path, *attacks: str) -> Arrays:
    with np.load(folder / "guesses.npz") as attack_scores:
        return {f"{attack} scores": attack_scores[f"score_{attack}"] for attack in attacks}


def _audit(folder: Path, model: dict[str, Any], data: tuple[np.ndarray, ...], models: int, **sections: Any) -> Arrays:
    shadows = {"count": models, "population": 0}
    config = {"model": model, "train": _TRAIN, "shadows": shadows, "attacks": {"names": ["loss"]}} | sections
    jaxpriv.audit(config, folder, data=data, progress=False)
    return stored_scores(folder, *config["attacks"]["names"])


def _records(count: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The classes overlap, so that a few steps leave the losses spread out."""
    random, y = np.random.default_rng(0), np.arange(count) % _CLASSES
    centres = 0.2 * random.standard_normal((_CLASSES, *shape), np.float32)
    return centres[y] + random.standard_normal((count, *shape), np.float32), y
