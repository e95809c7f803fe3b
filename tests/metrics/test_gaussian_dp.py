import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution

from jaxpriv.metrics.gaussian_dp import auc_of_mu, best_mu_bound, epsilon_of_mu, mu_bound, tpr_of_mu
from jaxpriv.metrics.roc import rank


def gaussian_mechanism(mu, canaries, random):
    """It is exactly μ-GDP, and its outputs are the best scores that there are."""
    included = random.random(canaries) < 0.5
    return random.normal(size=canaries) + mu * included, included


@pytest.mark.parametrize(("correct", "mu"), [(100, 1.226), (90, 0.603), (75, 0.269), (50, 0), (0, 0)])
def test_the_bound_for_100_guesses_on_1000_canaries(correct, mu):
    assert mu_bound(1000, 100, correct) == pytest.approx(mu, abs=1e-3)


@pytest.mark.parametrize(("mu", "canaries", "runs"), [(0, 20, 1000), (0, 200, 1000), (0.5, 100, 200), (2, 50, 200)])
def test_the_best_of_the_numbers_of_guesses_is_above_the_truth_at_most_5_percent_of_the_time(mu, canaries, runs):
    random = np.random.default_rng(0)
    bounds = np.array([best_mu_bound(*gaussian_mechanism(mu, canaries, random)).mu for _ in range(runs)])
    assert np.mean(bounds > mu) <= 0.05


def test_a_real_leak_is_shown():
    assert 0.5 < best_mu_bound(*gaussian_mechanism(1.0, 1000, np.random.default_rng(0))).mu < 1


def test_equal_scores_show_nothing():
    assert best_mu_bound(np.zeros(200), np.random.default_rng(0).random(200) < 0.5).mu == 0


@pytest.mark.parametrize("mu", [0.269, 1.226])
def test_epsilon_is_that_of_the_accountant(mu):
    mechanism = privacy_loss_distribution.from_gaussian_mechanism(1 / mu, value_discretization_interval=1e-3)
    assert epsilon_of_mu(mu, 1e-5) == pytest.approx(mechanism.get_epsilon_for_delta(1e-5), abs=2e-3)
    assert epsilon_of_mu(0, 1e-5) == 0


def test_the_rates_are_those_of_the_mechanism():
    ranking = rank(*gaussian_mechanism(1.0, 200_000, np.random.default_rng(0)))
    assert (auc_of_mu(1), tpr_of_mu(1, 0.01)) == pytest.approx((ranking.auc, ranking.tpr(0.01)), abs=0.005)
