import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxpriv.metrics.recovery import chance_of_excess, excess, sign_test


@given(st.integers(0, 60), st.integers(1, 60))
def test_the_sign_test_is_scipys_binomial_test(gained, lost):
    assert sign_test(gained, lost) == pytest.approx(stats.binomtest(gained, gained + lost).pvalue)


@pytest.mark.parametrize("paired", [True, False])
def test_permutations_agree_with_scipys_full_enumeration(paired):
    own, control = np.array([3, 0, 2, 3, 1, 0, 3, -1]), np.array([1, 0, 0, 3, 2, 0, 0, 0])
    exact = stats.permutation_test(
        (own, control),
        lambda first, second, axis: first.sum(axis) - second.sum(axis),
        permutation_type="samples" if paired else "independent",
        alternative="greater",
        n_resamples=np.inf,
    )
    assert chance_of_excess(own, control, paired=paired) == pytest.approx(exact.pvalue, abs=0.005)


def test_against_a_control_that_gives_nothing_the_upper_bound_is_clopper_and_pearsons():
    for hits in (0, 7):
        found = excess(1.0 * (np.arange(100) < hits), np.zeros(100), paired=False)
        assert found.high == pytest.approx(stats.binomtest(hits, 100).proportion_ci().high)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(("pairs", "guessed"), [(100, 0.0), (100, 0.1), (600, 0.25)])
def test_a_leak_at_the_margin_seldom_has_its_bound_below_it(paired, pairs, guessed):
    random = np.random.default_rng(0)
    draws = (random.random((1000, 2, pairs)) < [[guessed + 0.05], [guessed]]) * 1.0
    bounds = np.array([excess(own, control, paired=paired).high for own, control in draws])
    assert (bounds < 0.05).mean() <= 0.03
    assert np.median(bounds) < 0.2
