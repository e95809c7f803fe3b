"""What holds for every `TrainingRun`."""

import math
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from etils import epath

from jaxpriv.classifiers.inputs import Objects, load_inputs
from jaxpriv.classifiers.study import prepare_audit
from jaxpriv.compute.devices import Layout
from jaxpriv.errors import DivergedError
from jaxpriv.runs.store import FolderStore
from jaxpriv.training import driver
from jaxpriv.training.checkpoints import ModelCheckpoints
from jaxpriv.training.loop_recipe import GroupRun
from jaxpriv.training.recipe import Checkpointing
from jaxpriv.tuning.checkpoints import Checkpoints
from jaxpriv.tuning.tuner import TuningRun
from tests.cases import blobs
from tests.pods import jobs

pytestmark = pytest.mark.usefixtures("one_device")

STEPS = 6


@cache
def compiled_classifier():
    request = prepare_audit(load_inputs(jobs.SWEEP, None, Objects(data=blobs())), None).sweep.requests[0]
    layout = Layout(1, 1)
    return request.job, request.stage.recipe.prepare(layout, layout.share(blobs()))


def classifier(folder, *, diverging=False):
    job, trainer = compiled_classifier()
    if diverging:
        trainer = replace(trainer, data=(np.inf * trainer.data[0], trainer.data[1]))
    checkpoints = ModelCheckpoints(FolderStore(epath.Path(folder)), "model", 1)
    return GroupRun(trainer, [job], (), lambda _: None, STEPS, Checkpointing({job: checkpoints}, math.inf))


def adapter(folder, *, diverging=False):
    tuning = jobs.tuning(private=False)
    if diverging:
        tuning = replace(tuning, settings=replace(tuning.settings, learning_rate=math.ldexp(1, 127)))
    return TuningRun(tuning, STEPS, Checkpoints(epath.Path(folder)), None, None)


def drive(run, stop_at=None, stop=None, checkpoint_seconds=math.inf):
    """Returns how many steps it took."""
    taken, running = [], run.running

    def advance(steps):
        taken.append(steps)
        if sum(taken) == stop_at:
            raise stop

    @contextmanager
    def watched():
        with running():
            yield advance

    run.running = watched
    driver.drive(run, checkpoint_seconds=checkpoint_seconds)
    return sum(taken)


def weights(run):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(run.state.weights)])


@pytest.fixture(params=[classifier, adapter])
def make_run(request, monkeypatch):
    monkeypatch.setattr(driver, "_SECONDS_PER_CALL", 0)
    monkeypatch.setattr(driver, "_TRAINING_PER_SAVING", 0)
    return request.param


@pytest.mark.parametrize(
    ("stop", "checkpoint_seconds", "steps_left"),
    [(CancelledError, math.inf, 3), (SystemExit, math.inf, 3), (MemoryError, 0, 3), (MemoryError, math.inf, 6)],
    ids=["cancelled", "signalled", "crashed after a checkpoint", "crashed before one"],
)
def test_a_broken_run_goes_on_to_the_unbroken_result(make_run, tmp_path, stop, checkpoint_seconds, steps_left):
    unbroken = make_run(tmp_path / "unbroken")
    assert drive(unbroken) == STEPS
    with pytest.raises(stop):
        drive(make_run(tmp_path / "broken"), 3, stop, checkpoint_seconds)
    resumed = make_run(tmp_path / "broken")
    assert drive(resumed) == steps_left
    np.testing.assert_array_equal(weights(resumed), weights(unbroken))


def test_a_run_that_is_stopped_after_its_last_step_keeps_every_step(make_run, tmp_path):
    stopped = make_run(tmp_path)
    with pytest.raises(CancelledError):
        drive(stopped, STEPS, CancelledError)
    resumed = make_run(tmp_path)
    assert drive(resumed) == 0
    np.testing.assert_array_equal(weights(resumed), weights(stopped))


def test_a_diverged_run_is_an_error_and_saves_nothing(make_run, tmp_path):
    with pytest.raises(DivergedError, match="learning_rate"):
        drive(make_run(tmp_path, diverging=True), 2, CancelledError)
    assert not list(tmp_path.iterdir())
