"""The models that a run needs, and the name in the store of every piece of work on them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.compute.model import Weights
from jaxpriv.compute.trees import from_paths, shapes
from jaxpriv.inputs.labelled.examples import Examples
from jaxpriv.runs.store import MemoryStore, Store
from jaxpriv.sweep.measurement import Measurement
from jaxpriv.sweep.settings import ShadowSettings
from jaxpriv.training.recipe import Job, Stage

_UNREPEATABLE = "unrepeatable"


@dataclass(frozen=True, eq=False)
class ModelRequest:
    """One model: a job that is taken as far as `stage`, and what to measure on it.

    Attributes:
        label: The entry of a comparison that it belongs to. Such a model may end useless without ending the run.
        keep: Whether its weights will be read, and so are stored whatever the settings say.
    """

    job: Job
    stage: Stage
    measurements: Sequence[Measurement] = ()
    label: str | None = None
    keep: bool = False


@dataclass(frozen=True)
class Sweep:
    """Work is named by its content, so equal work in different orders, or in an earlier run, is done once.

    Attributes:
        programs: The fingerprint of each stage's own recipe.
        lineages: That of each stage with all the stages before it.
        meters: The name of each measurement, with its fingerprint.
    """

    examples: Examples
    requests: Sequence[ModelRequest]
    store: Store
    settings: ShadowSettings
    programs: dict[Stage, str]
    lineages: dict[Stage, str]
    meters: dict[Measurement, str]
    _scratch: Store = field(default_factory=MemoryStore)

    def name(self, job: Job, stage: Stage) -> str:
        secret = ["secret"] if job.secret else []
        return fingerprint(self.examples.content_hash, self.lineages[stage], job.seed, job.index, job.members, *secret)

    def is_repeatable(self, stage: Stage) -> bool:
        return self.lineages[stage] != _UNREPEATABLE

    def store_of(self, stage: Stage) -> Store:
        return self.store if self.is_repeatable(stage) else self._scratch

    def has(self, job: Job, stage: Stage, piece: str) -> bool:
        return self.store_of(stage).has(f"{self.name(job, stage)}/{piece}")

    def read(self, job: Job, stage: Stage, piece: str) -> dict[str, np.ndarray]:
        """A secret job's pieces are held, since another writer's would be of other weights than were measured."""
        name = f"{self.name(job, stage)}/{piece}"
        if job.secret and not self._scratch.has(name):
            self._scratch.write(name, self.store_of(stage).read(name))
        return (self._scratch if job.secret else self.store_of(stage)).read(name)

    def write(self, job: Job, stage: Stage, piece: str, arrays: dict[str, np.ndarray]) -> None:
        for store in [self.store_of(stage), *[self._scratch] * job.secret]:
            store.write(f"{self.name(job, stage)}/{piece}", arrays)

    def remove(self, job: Job, stage: Stage, piece: str) -> None:
        for store in (self.store_of(stage), self._scratch):
            store.remove(f"{self.name(job, stage)}/{piece}")

    def measured(self, request: ModelRequest, name: str) -> np.ndarray:
        (meter,) = (self.meters[each] for each in request.measurements if each.name == name)
        return self.read(request.job, request.stage, meter)[name]

    def weights(self, job: Job, stage: Stage) -> Weights:
        return from_paths(self.read(job, stage, "weights"), stage.shapes)

    def seconds(self, job: Job, stage: Stage) -> float | None:
        """What training took of one core or device, with all earlier stages. None if that was not recorded."""
        trained = [each for each in ancestry(stage) if each.stored]
        if not trained or not all(self.has(job, each, "cost") for each in trained):
            return None
        return float(sum(self.read(job, each, "cost")["seconds"] for each in trained))


def ancestry(stage: Stage) -> list[Stage]:
    """The stage and all that it needs, each once and after its own needs."""

    def walk(stage: Stage) -> Iterator[Stage]:
        for need in stage.needs:
            yield from walk(need)
        yield stage

    return list(dict.fromkeys(walk(stage)))


def plan_sweep(examples: Examples, requests: Sequence[ModelRequest], store: Store, settings: ShadowSettings) -> Sweep:
    """Traces every recipe and measurement, which also finds most faults in the user's code."""
    data = shapes((examples.x, examples.y))
    traced: dict[int, str] = {}
    programs: dict[Stage, str] = {}
    lineages: dict[Stage, str] = {}
    for stage in (stage for final in dict.fromkeys(request.stage for request in requests) for stage in ancestry(final)):
        if id(stage.recipe) not in traced:
            traced[id(stage.recipe)] = stage.recipe.fingerprint(data) or _UNREPEATABLE
        programs[stage] = traced[id(stage.recipe)]
        lineages[stage] = functools.reduce(fingerprint, (lineages[need] for need in stage.needs), programs[stage])
    on_weights = {each: request.stage.shapes for request in requests for each in request.measurements}
    meters = {each: f"{each.name}-{each.fingerprint(weights, data)}" for each, weights in on_weights.items() if weights}
    return Sweep(examples, requests, store, settings, programs, lineages, meters)
