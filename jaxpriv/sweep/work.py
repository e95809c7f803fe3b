"""Finding what the store lacks of a sweep, and compiling for it."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from jaxpriv.compute.devices import Layout
from jaxpriv.compute.trees import count_bytes
from jaxpriv.runs.store import MemoryStore
from jaxpriv.sweep.measurement import CompiledMeasurement, Measurement
from jaxpriv.sweep.plan import ModelRequest, Sweep
from jaxpriv.sweep.schedule import choose_layout, count_threads, place_records
from jaxpriv.training.recipe import Job, Stage, Trainer

# Each compiler takes memory of its own.
_COMPILERS = 4


@dataclass(frozen=True)
class Action:
    """A stage's result is made if `run`, and otherwise read from the store. Then it is measured.

    Attributes:
        store: Whether to store it.
        ordered: Whether it is a model that was asked for, and not just on the way to one.
    """

    lineage: str
    run: bool
    store: bool
    stage: Stage = field(compare=False)
    label: str | None
    ordered: bool = False
    measurements: tuple[Measurement, ...] = ()

    @property
    def trains_a_model(self) -> bool:
        return self.run and self.ordered and self.stage.stored


@dataclass(frozen=True)
class Group:
    """Jobs that go through the same compiled programs together. One job's variants share their common stages here."""

    jobs: list[Job]
    actions: tuple[Action, ...]


@dataclass(frozen=True)
class Work:
    """What is left of a sweep, compiled. The keys are those of the sweep's `programs` and `meters`."""

    groups: list[Group]
    layout: Layout
    trainers: dict[str, Trainer]
    meters: dict[str, CompiledMeasurement]
    data_bytes: int

    @property
    def models_to_train(self) -> int:
        return sum(len(group.jobs) * action.trains_a_model for group in self.groups for action in group.actions)

    @property
    def working_bytes(self) -> int:
        measuring = [meter.program.working_bytes for meter in self.meters.values()]
        return max([*measuring, *(trainer.working_bytes for trainer in self.trainers.values())])

    @property
    def threads(self) -> int:
        return count_threads(self.layout, len(self.groups), self.working_bytes)


def prepare_work(sweep: Sweep) -> Work | None:
    """None if the sweep is complete."""
    by_job: dict[Job, list[ModelRequest]] = defaultdict(list)
    for request in sweep.requests:
        by_job[request.job].append(request)
    alike: dict[tuple[Action, ...], list[Job]] = defaultdict(list)
    for job, requests in by_job.items():
        if actions := _actions(sweep, job, requests):
            alike[actions].append(job)
    if not alike:
        return None

    every = [action for actions in alike for action in actions]
    recipes = {sweep.programs[action.stage]: action.stage.recipe for action in every if action.run}
    measurements = {sweep.meters[each]: (each, action.stage) for action in every for each in action.measurements}
    data, largest = place_records(sweep.examples.x, sweep.examples.y, sweep.settings), max(alike.values(), key=len)
    layout = choose_layout(list(recipes.values()), data, largest[0], len(largest), sweep.settings)
    groups = [
        Group(jobs[start : start + layout.size], actions)
        for actions, jobs in alike.items()
        for start in range(0, len(jobs), layout.size)
    ]
    data = layout.share(data)
    with ThreadPoolExecutor(_COMPILERS) as compilers:
        trainers = {key: compilers.submit(recipe.prepare, layout, data) for key, recipe in recipes.items()}
        meters = {
            key: compilers.submit(each.prepare, stage.shapes, layout, data)
            for key, (each, stage) in measurements.items()
            if stage.shapes
        }
        return Work(
            groups,
            layout,
            {key: trainer.result() for key, trainer in trainers.items()},
            {key: meter.result() for key, meter in meters.items()},
            count_bytes(data),
        )


def _actions(sweep: Sweep, job: Job, requests: Iterable[ModelRequest]) -> tuple[Action, ...]:
    """What one job still needs, each stage after those that it takes."""
    actions: dict[str, Action] = {}

    def reach(stage: Stage, label: str | None) -> Action:
        if (lineage := sweep.lineages[stage]) not in actions:
            run = not (stage.stored and sweep.has(job, stage, "weights"))
            for need in stage.needs if run else ():
                reach(need, label)
            lasting = sweep.settings.keep_weights and not isinstance(sweep.store_of(stage), MemoryStore)
            actions[lineage] = Action(lineage, run, run and stage.stored and lasting, stage, label)
        return actions[lineage]

    for request in requests:
        # Weights that are handed out get their own measurements, since stored ones may be of weights that were lost.
        lost = request.keep and not sweep.has(job, request.stage, "weights")
        lacking = [
            each
            for each in request.measurements
            if job.secret or lost or not sweep.has(job, request.stage, sweep.meters[each])
        ]
        if lacking or lost:
            action = reach(request.stage, request.label)
            measurements = {sweep.meters[each]: each for each in (*action.measurements, *lacking)}
            actions[action.lineage] = replace(
                action,
                store=action.store or (action.run and request.keep),
                ordered=action.ordered or bool(request.measurements),
                measurements=tuple(measurements.values()),
            )
    return tuple(actions.values())
