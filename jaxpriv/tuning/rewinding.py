"""CWRF on an adapter's own entries. Its start computes what the base does, and so is the initial model."""

import time
from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
import optax
from etils import epath

from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.compute.model import PyTree
from jaxpriv.compute.placement import place
from jaxpriv.compute.trees import by_path, from_paths
from jaxpriv.cwrf.masks import rewind, top_mask
from jaxpriv.cwrf.scores import initial_score_state, tally_step
from jaxpriv.cwrf.settings import fine_tuning_epochs
from jaxpriv.progress import track
from jaxpriv.runs.store import FolderStore
from jaxpriv.seeds import Purpose, generator
from jaxpriv.tuning.batches import pack_update
from jaxpriv.tuning.examples import Example
from jaxpriv.tuning.gradients import Loss, Update, plain_gradient
from jaxpriv.tuning.losses import cross_entropy, divergence_from_base
from jaxpriv.tuning.settings import RewindSettings, TuneSettings
from jaxpriv.tuning.step import shard_rows, within_memory
from jaxpriv.tuning.tuner import Tuning

_gradient = jax.jit(plain_gradient, static_argnums=(0, 4))
_tally_step = jax.jit(tally_step)


def fine_tuning(settings: RewindSettings, train: TuneSettings) -> TuneSettings | None:
    """None for no fine-tuning at all."""
    epochs = fine_tuning_epochs(train.epochs) if settings.epochs is None else settings.epochs
    rate = settings.learning_rate or train.learning_rate
    return replace(train, epochs=epochs, learning_rate=rate, warmup_epochs=0) if epochs else None


def choose_entries(
    tuning: Tuning,
    trained: PyTree,
    reference: Sequence[Example],
    settings: RewindSettings,
    folder: epath.Path,
    label: str | None,
) -> tuple[PyTree, float]:
    """The mask, and the seconds that its scores took. They are kept under `folder`."""
    if not settings.needs_scores:
        random = generator(tuning.seed, Purpose.MASK)
        return top_mask(jax.tree.map(lambda leaf: random.random(leaf.shape, np.float32), trained), settings.rate), 0.0
    options = settings.kl_weight, settings.score_steps, settings.score_learning_rate
    records = (array for each in reference for array in (each.ids, each.counted))
    store, piece = FolderStore(folder / tuning.fingerprint), f"scores-{fingerprint(tuning.steps(), options, *records)}"
    if not store.has(piece):
        began = time.monotonic()
        scores = adapter_scores(tuning, trained, reference, settings, label)
        store.write(piece, by_path(scores) | {"seconds": np.array(time.monotonic() - began)})
    stored = store.read(piece)
    return top_mask(from_paths(stored, trained), settings.rate), float(stored["seconds"])


def rewound(tuning: Tuning, trained: PyTree, mask: PyTree) -> Tuning:
    """The tuning that starts from `trained` with the selected entries back at their start, and holds those still."""
    start = jax.device_get(rewind(trained, tuning.trainable.start, mask))
    return replace(
        tuning, trainable=replace(tuning.trainable, start=start), frozen=jax.device_get(mask), seed=tuning.seed + 1
    )


def adapter_scores(
    tuning: Tuning, trained: PyTree, reference: Sequence[Example], settings: RewindSettings, label: str | None = None
) -> PyTree:
    """PVE, as `pve_scores` has it, with an update's worth of members and of `reference` records in each step."""
    network, fixed = replace(tuning.network, dropout=False, remat=True), place(tuning.trainable.fixed, tuning.mesh)
    batch_shape = replace(tuning, examples=[*tuning.examples, *reference], privacy=None).batch_shape
    random, tally = generator(tuning.seed, Purpose.SCORES), initial_score_state(place(trained, tuning.mesh))

    def gradient(examples: Sequence[Example], loss: Loss, params: PyTree) -> PyTree:
        chosen = random.permutation(len(examples))[: tuning.settings.update_size]
        pool, parts = pack_update([[examples[each]] for each in chosen], batch_shape, "tokens")
        return _gradient(
            network, params, fixed, Update(shard_rows(pool, tuning.mesh), parts, 0.0, jax.random.key(0)), loss
        )[1]

    with track(label or "", settings.score_steps, shown=label is not None) as advance, within_memory():
        for _ in range(settings.score_steps):
            grads = gradient(tuning.examples, cross_entropy, tally.params)
            if settings.kl_weight:
                on_reference = gradient(reference, divergence_from_base, tally.params)
                grads = optax.incremental_update(on_reference, grads, settings.kl_weight)
            tally = jax.block_until_ready(_tally_step(tally, grads, None, settings.score_learning_rate))
            advance(1)
    return jax.device_get(tally.scores)
