import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxpriv.compute.model import cross_entropy
from jaxpriv.defenses import ccl, hamp, relaxloss
from jaxpriv.training.method import TrainingSetup
from tests.cases import reference

CASES = reference("defence_losses")


def runs(name):
    return [(case["inputs"], run) for case in CASES for run in case["expected"][name]]


def assert_matches(loss, inputs, expected):
    value, grad = jax.value_and_grad(lambda logits: loss(logits, jnp.array(inputs["labels"])).mean())(
        jnp.array(inputs["logits"])
    )
    np.testing.assert_allclose(value, expected["loss"], rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(grad, expected["grad"], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("inputs", "run"), runs("relaxloss"))
def test_relaxloss_matches_the_released_code(inputs, run):
    settings = relaxloss.Settings(run["alpha"], run["upper"], run["variant"])
    assert_matches(lambda logits, labels: relaxloss.loss(logits, labels, run["epoch"], settings), inputs, run)


@pytest.mark.parametrize(("inputs", "run"), runs("hamp"))
def test_hamp_matches_the_released_code(inputs, run):
    assert hamp.true_class_share(len(inputs["logits"][0]), run["gamma"]) == pytest.approx(run["true_class_prob"])
    assert_matches(
        lambda logits, labels: hamp.loss(logits, labels, hamp.Settings(run["gamma"], run["alpha"])), inputs, run
    )


@pytest.mark.parametrize(("inputs", "run"), runs("ccl"))
def test_ccl_matches_the_released_code(inputs, run):
    settings = ccl.Settings(run["alpha"], run["kind"], run["scale"])
    assert_matches(lambda logits, labels: ccl.loss(cross_entropy(logits, labels), settings), inputs, run)


def test_relaxloss_alternates_by_epoch_and_not_by_step():
    settings, logits, labels = relaxloss.Settings(alpha=5), jnp.eye(3), jnp.arange(3)
    method = relaxloss.method(
        settings, TrainingSetup(None, None, None, None, None, members=30, batch_size=10, epochs=3)
    )
    climbing = [bool(method.loss(logits, labels, step) > 0) for step in range(9)]
    assert climbing == [True] * 3 + [False] * 3 + [True] * 3


@pytest.mark.parametrize("case", CASES)
def test_the_output_step_matches_the_released_code(case):
    masked = hamp.output_step(np.array(case["inputs"]["logits"]), np.array(case["inputs"]["donor_logits"]))
    np.testing.assert_allclose(masked, case["expected"]["hamp_output"])


@given(arrays(np.float32, (2, 5, 3), elements=st.sampled_from([-1, 0, 2])))
def test_the_output_step_keeps_every_label_through_ties(both):
    masked = hamp.output_step(*both)
    np.testing.assert_array_equal(masked.argmax(axis=1), both[0].argmax(axis=1))
    np.testing.assert_allclose(np.sort(masked), np.sort(both[1]), atol=1e-6)
