import numpy as np
import pytest
from scipy import special

from jaxpriv.metrics import epsilon
from tests.cases import reference


@pytest.mark.parametrize("case", reference("epsilon_audit"))
def test_bounds_match_the_reference(case):
    (kind, *counts, delta, significance), expected = case["inputs"].values(), case["expected"]
    if kind == "one_run":
        assert epsilon.one_run_bound(*counts, delta, significance) == pytest.approx(expected["epsilon"], abs=1e-4)
        assert epsilon.one_run_p_value(1, *counts, delta) == pytest.approx(expected["p_value_at_epsilon_1"])
    else:
        found = epsilon.clopper_pearson_bound(*counts, delta, significance)
        assert found == pytest.approx(expected["epsilon_both_directions"], abs=1e-4)


def test_the_best_bound_on_randomised_response_is_close_and_rarely_too_high():
    random, bounds = np.random.default_rng(0), []
    for _ in range(60):
        member = np.sort(random.random(1000) < 0.5)
        answers = member == (random.random(1000) < special.expit(1.0))
        bounds.append(epsilon.best_bounds([answers * 1.0, random.random(1000), np.ones(1000)], member, 0)["one_run"])
    assert np.mean(np.array(bounds) > 1) <= 0.05
    assert np.median(bounds) > 0.7


def test_blind_guesses_show_nothing_even_if_most_records_are_members():
    random = np.random.default_rng(0)
    bounds = [epsilon.best_bounds([random.random(2000)], np.arange(2000) < 1800, 1e-5) for _ in range(200)]
    assert np.mean([each["one_run"] > 0 for each in bounds]) <= 0.05
    assert np.mean([each["clopper_pearson"] > 0 for each in bounds]) <= 0.05
