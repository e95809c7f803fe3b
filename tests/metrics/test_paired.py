import numpy as np
import pytest
from scipy import special

from jaxpriv.metrics import paired
from jaxpriv.metrics.intervals import split_sides
from jaxpriv.metrics.roc import rank


def figures(scores, member, sides):
    ranking = rank(scores, member)
    return (
        paired.auc_figure(ranking, sides),
        paired.tpr_figure(ranking, sides, 0.05),
        paired.mean_figure(scores > 0, sides.members),
    )


def truths(shift):
    return np.array([special.ndtr(shift / 2**0.5), special.ndtr(shift + special.ndtri(0.05)), special.ndtr(shift)])


@pytest.mark.parametrize("pairs", [0, 4], ids=["one target", "a sweep"])
def test_intervals_on_differences_cover_the_truth_and_gain_from_pairing(pairs):
    random, held, widths = np.random.default_rng(0), [], []
    for _ in range(300):
        halves = random.random((max(pairs, 1), 1, 600)) < 0.5
        member = np.concatenate([halves, ~halves], axis=1).reshape(-1, 600) if pairs else halves[0]
        sides, common = split_sides(member), 0.95**0.5 * random.standard_normal(600)
        first, second = (
            figures(common + 0.05**0.5 * random.standard_normal(member.shape) + shift * member, member, sides)
            for shift in (1.0, 0.8)
        )
        found = list(map(paired.difference, first, second))
        held.append(
            [each.low <= truth <= each.high for each, truth in zip(found, truths(1) - truths(0.8), strict=True)]
        )
        widths.append(found[0].high - found[0].low)
    assert np.mean(held, axis=0).min() > 0.92
    assert np.mean(widths) < 0.04  # Unpaired, it would be about 0.11.


def test_equal_outcomes_do_not_give_an_interval_of_no_width():
    figure = paired.mean_figure(np.zeros((1, 200)), split_sides(np.arange(200) < 100).members)
    assert paired.difference(figure, figure).high == pytest.approx(0.03, rel=0.05)
