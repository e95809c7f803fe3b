"""Training and measuring every model that the store lacks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxpriv.core.devices import Layout
from jaxpriv.core.fingerprint import fingerprint
from jaxpriv.core.model import Weights
from jaxpriv.core.recipe import Job, Recipe, Trainer
from jaxpriv.core.trees import by_path, from_paths, shapes, stack, unstack
from jaxpriv.data.examples import Examples
from jaxpriv.errors import DivergedError, require
from jaxpriv.measure.measurement import Measurement, Meter
from jaxpriv.progress import Advance, track
from jaxpriv.report.checks import exploded_loss
from jaxpriv.shadows.schedule import choose_layout, count_lanes, fill, run_in_lanes
from jaxpriv.shadows.settings import ShadowSettings
from jaxpriv.signals.logits import log_confidence, look_like_probabilities, scaled_logit
from jaxpriv.signals.store import MemoryStore, Store
from jaxpriv.training.plain import DIVERGENCE_REMEDY

# A training step costs about three forward passes.
_PASSES_PER_STEP = 3


@dataclass(frozen=True)
class Entry:
    """One model of a sweep: its job, or its weights if they were supplied, and its pieces' names by measurement."""

    fingerprint: str
    source: Job | Weights
    pieces: dict[str, str]

    @property
    def weights_piece(self) -> str:
        return f"{self.fingerprint}/weights"


@dataclass(frozen=True)
class Group:
    """Models that go through the same compiled programs together."""

    entries: list[Entry]
    jobs: list[Job]
    measurements: tuple[str, ...]


@dataclass(frozen=True)
class Sweep:
    examples: Examples
    shapes: Weights
    recipe: Recipe
    measurements: dict[str, Measurement]
    entries: list[Entry]
    store: Store
    settings: ShadowSettings

    def read(self, model: int, measurement: str) -> np.ndarray:
        return self.store.read(self.entries[model].pieces[measurement])[measurement]


@dataclass(frozen=True)
class Work:
    """What is left of a sweep, compiled."""

    groups: list[Group]
    layout: Layout
    trainer: Trainer | None
    meters: dict[str, Meter]

    @property
    def working_bytes(self) -> int:
        measuring = [meter.program.working_bytes for meter in self.meters.values()]
        return max(self.trainer.working_bytes if self.trainer else 0, *measuring)

    @property
    def lanes(self) -> int:
        return count_lanes(self.layout, len(self.groups), self.working_bytes)


def plan_sweep(
    examples: Examples,
    weight_shapes: Weights,
    recipe: Recipe,
    models: Sequence[tuple[Job | Weights, Sequence[Measurement]]],
    store: Store,
    settings: ShadowSettings,
) -> Sweep:
    """Names every piece of work. `models` pairs each job, or set of supplied weights, with what to measure on it."""
    data = shapes((examples.x, examples.y))
    measurements = {each.name: each for _, wanted in models for each in wanted}
    training = recipe.fingerprint(data)
    measuring = {name: each.fingerprint(weight_shapes, data) for name, each in measurements.items()}
    entries = []
    for source, wanted in models:
        if isinstance(source, Job):
            name = fingerprint(examples.content_hash, training or "", source.seed, source.index, source.members)
        else:
            name = fingerprint(examples.content_hash, *jax.tree.leaves(source))
        entries.append(
            Entry(name, source, {each.name: f"{name}/{each.name}-{measuring[each.name]}" for each in wanted})
        )
    if training is None or isinstance(store, MemoryStore):
        store, settings = MemoryStore(), replace(settings, keep_weights=False)
    return Sweep(examples, weight_shapes, recipe, measurements, entries, store, settings)


def prepare_work(sweep: Sweep) -> Work | None:
    """Finds what the store lacks and compiles for it. None if the sweep is complete."""
    alike: dict[tuple[bool, tuple[str, ...]], list[Entry]] = defaultdict(list)
    for entry in sweep.entries:
        if lacking := tuple(name for name, piece in entry.pieces.items() if not sweep.store.has(piece)):
            alike[isinstance(entry.source, Job) and not sweep.store.has(entry.weights_piece), lacking].append(entry)
    if not alike:
        return None

    def jobs_of(entries: list[Entry], untrained: bool) -> list[Job]:
        return [entry.source for entry in entries if untrained and isinstance(entry.source, Job)]

    data = (sweep.examples.x, sweep.examples.y)
    jobs = [job for (untrained, _), entries in alike.items() for job in jobs_of(entries, untrained)]
    layout = choose_layout(sweep.recipe, data, jobs, max(map(len, alike.values())), sweep.settings.per_device)
    groups = [
        Group(part := entries[start : start + layout.size], jobs_of(part, untrained), lacking)
        for (untrained, lacking), entries in alike.items()
        for start in range(0, len(entries), layout.size)
    ]
    data = layout.share(data)
    with ThreadPoolExecutor() as compilers:
        trainer = compilers.submit(sweep.recipe.prepare, layout, data) if jobs else None
        names = {name for group in groups for name in group.measurements}
        meters = {
            name: compilers.submit(sweep.measurements[name].prepare, sweep.shapes, layout, data) for name in names
        }
        return Work(
            groups,
            layout,
            trainer.result() if trainer else None,
            {name: meter.result() for name, meter in meters.items()},
        )


def run_sweep(sweep: Sweep, *, progress: bool) -> int:
    """Completes the store, and returns how many models that took training."""
    with track("Compiling", None, shown=progress):
        work = prepare_work(sweep)
    return 0 if work is None else run_work(sweep, work, progress=progress)


def run_work(sweep: Sweep, work: Work, *, progress: bool) -> int:
    trained = sum(len(group.jobs) for group in work.groups)
    label = f"Training {trained} models" if trained else "Measuring"
    with track(label, sum(sum(_costs(sweep, group).values()) for group in work.groups), shown=progress) as advance:
        run_in_lanes(lambda group, check: _run_group(sweep, work, group, advance, check), work.groups, work.lanes)
    return trained


def _costs(sweep: Sweep, group: Group) -> dict[str, float]:
    """Rough forward passes per stage, to weigh the progress bar."""
    costs = {name: sweep.measurements[name].passes * len(sweep.examples) for name in group.measurements}
    return costs | ({"training": _PASSES_PER_STEP * sweep.recipe.records_seen} if group.jobs else {})


def _run_group(sweep: Sweep, work: Work, group: Group, advance: Advance, check: Callable[[], None]) -> None:
    costs = _costs(sweep, group)

    def stage(name: str) -> Advance:
        def advance_stage(share: float) -> None:
            check()
            advance(share * costs[name])

        return advance_stage

    if work.trainer and group.jobs:
        weights = work.trainer.train(fill(group.jobs, work.layout.size), stage("training"))
        if sweep.settings.keep_weights:
            for entry, own in zip(group.entries, unstack(weights, len(group.entries)), strict=True):
                sweep.store.write(entry.weights_piece, by_path(own))
    else:
        weights = stack(fill([_known_weights(sweep, entry) for entry in group.entries], work.layout.size))
    weights = work.layout.spread(weights)
    for name in group.measurements:
        for entry, values in zip(group.entries, work.meters[name].measure(weights, stage(name)), strict=False):
            _check_measured(sweep, entry, name, values)
            sweep.store.write(entry.pieces[name], {name: values})


def _known_weights(sweep: Sweep, entry: Entry) -> Weights:
    if isinstance(entry.source, Job):
        return from_paths(sweep.store.read(entry.weights_piece), sweep.shapes)
    return entry.source


def _check_measured(sweep: Sweep, entry: Entry, name: str, values: np.ndarray) -> None:
    job = entry.source if isinstance(entry.source, Job) else None
    who = f"model {job.index}" if job else "the target"
    if not np.isfinite(values).all():
        raise DivergedError(f"{who} diverged: its {name} hold NaN or infinite values. {DIVERGENCE_REMEDY}")
    if name != "logits":
        return
    require(
        not look_like_probabilities(values), "the model returns probabilities. Return logits: remove its last softmax."
    )
    if job and sweep.recipe.steps != 0:
        loss = -log_confidence(scaled_logit(values[job.members, :1], sweep.examples.y[job.members])).mean()
        if loss > exploded_loss(values.shape[-1]):
            raise DivergedError(f"{who} diverged: its loss on its own members ended at {loss:.3g}. {DIVERGENCE_REMEDY}")
