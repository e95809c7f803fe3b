"""Training and measuring every model that the store lacks."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import jax
import numpy as np

from jaxpriv import hosts
from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.compute.model import PyTree
from jaxpriv.compute.trees import by_path, stack, unstack
from jaxpriv.errors import DivergedError, located, require
from jaxpriv.inputs.labelled.plan import model_name
from jaxpriv.progress import Advance, part_of, track
from jaxpriv.runs.store import MemoryStore
from jaxpriv.signals.logits import log_confidence, look_like_probabilities, scaled_logit
from jaxpriv.sweep.plan import Sweep
from jaxpriv.sweep.schedule import fill, run_in_threads
from jaxpriv.sweep.shards import Shard
from jaxpriv.sweep.states import SavedStates
from jaxpriv.sweep.work import Action, Group, Work, prepare_work
from jaxpriv.training.loop_recipe import DIVERGENCE_REMEDY, LoopTrainer
from jaxpriv.training.recipe import Job
from jaxpriv.verdict.checks import exploded_loss

# A training step costs about three forward passes.
_PASSES_PER_STEP = 3


def run_sweep(sweep: Sweep, *, progress: bool) -> int:
    """Completes the store, each process a share, and returns how many models that took training."""
    team = hosts.team()
    if team.count > 1:
        hosts.gather(None, fingerprint(*(sweep.name(request.job, request.stage) for request in sweep.requests)))
    own = Shard(team.index, team.count, reports=team.index == 0).of(sweep)
    with hosts.alone():
        with track("Compiling", None, shown=progress):
            work = prepare_work(own)
        trained = 0 if work is None else run_work(own, work, progress=progress)
    return sum(hosts.gather(trained, "trained"))


def run_work(sweep: Sweep, work: Work, *, progress: bool) -> int:
    trained = work.models_to_train
    passes = sum(
        action.run * _PASSES_PER_STEP * action.stage.recipe.records_seen
        + sum(each.passes for each in action.measurements) * len(sweep.examples)
        for group in work.groups
        for action in group.actions
    )
    label = {0: "Measuring", 1: "Training 1 model"}.get(trained, f"Training {trained} models")
    with track(label, passes, shown=progress) as advance:
        run_in_threads(lambda group, check: _run_group(sweep, work, group, advance, check), work.groups, work.threads)
    return trained


def _run_group(sweep: Sweep, work: Work, group: Group, report: Advance, check: Callable[[], None]) -> None:
    def advance(passes: float) -> None:
        check()
        report(passes)

    results: dict[str, PyTree] = {}
    for place, action in enumerate(group.actions):
        check()
        states = SavedStates(sweep, action.stage, work.layout.per_device)
        with located(f"'{action.label}'") if action.label else nullcontext():
            if action.run:
                given = tuple(results[sweep.lineages[need]] for need in action.stage.needs)
                result = _train(sweep, work, group.jobs, action, given, states, advance)
            else:
                result = stack(fill([sweep.weights(job, action.stage) for job in group.jobs], work.layout.size))
            results[action.lineage] = result = work.layout.spread(result)
            for measurement in action.measurements:
                meter = sweep.meters[measurement]
                measured = work.meters[meter].measure(
                    result, part_of(advance, measurement.passes * len(sweep.examples))
                )
                for job, values in zip(group.jobs, measured, strict=False):
                    _check_measured(sweep, job, action, measurement.name, values)
                    sweep.write(job, action.stage, meter, {measurement.name: values})
        states.clear(() if action.run else group.jobs)
        needed = {sweep.lineages[need] for later in group.actions[place + 1 :] for need in later.stage.needs}
        results = {lineage: kept for lineage, kept in results.items() if lineage in needed}


def _train(
    sweep: Sweep, work: Work, jobs: list[Job], action: Action, given: PyTree, states: SavedStates, advance: Advance
) -> PyTree:
    stage = action.stage
    trainer, share = work.trainers[sweep.programs[stage]], _PASSES_PER_STEP * stage.recipe.records_seen
    if isinstance(trainer, LoopTrainer) and not isinstance(sweep.store_of(stage), MemoryStore):
        trainer = replace(trainer, states=states)
    result = jax.block_until_ready(trainer.train(fill(jobs, work.layout.size), given, part_of(advance, share)))
    for job in jobs if stage.stored else ():
        sweep.write(job, stage, "cost", {"seconds": np.array(states.seconds(job))})
    if action.store:
        for job, own in zip(jobs, unstack(result, len(jobs)), strict=True):
            sweep.write(job, stage, "weights", by_path(own))
    return result


def _check_measured(sweep: Sweep, job: Job, action: Action, name: str, values: np.ndarray) -> None:
    who = model_name(job.index)
    if not np.isfinite(values).all():
        raise DivergedError(f"{who} diverged: its {name} hold NaN or infinite values. {DIVERGENCE_REMEDY}")
    if name != "logits":
        return
    require(
        not look_like_probabilities(values), "the model returns probabilities. Return logits: remove its last softmax."
    )
    if action.stage.recipe.steps != 0 and not action.label:
        loss = -log_confidence(scaled_logit(values[job.members, :1], sweep.examples.y[job.members])).mean()
        if loss > exploded_loss(values.shape[-1]):
            raise DivergedError(f"{who} diverged: its loss on its own members ended at {loss:.3g}. {DIVERGENCE_REMEDY}")
