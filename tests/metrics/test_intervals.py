import numpy as np
import pytest
from scipy import stats

from benchmarks import coverage
from jaxpriv.metrics.intervals import auc_interval, split_sides, tpr_interval
from jaxpriv.metrics.roc import rank


@pytest.mark.parametrize("leak", coverage.LEAKS)
@pytest.mark.parametrize(("size", "draws"), [(200, 1000), pytest.param(10_000, 400, marks=pytest.mark.slow)])
def test_intervals_hold_the_truth(leak, size, draws):
    held = coverage.coverage(coverage.LEAKS[leak], size, draws)
    assert min(held.values()) >= 0.93, held


@pytest.mark.parametrize("draw", [coverage.people, coverage.sweep, coverage.uneven_sweep])
@pytest.mark.parametrize("shift", [0.25, 2.5])
@pytest.mark.slow
def test_intervals_hold_the_truth_when_guesses_are_clustered(draw, shift):
    held = coverage.clustered_coverage(draw, shift, 600)
    assert min(held.values()) >= 0.93, held


@pytest.mark.parametrize("case", coverage.RARE_HITS)
@pytest.mark.parametrize("records_each", [4, 10])
@pytest.mark.slow
def test_bounds_hold_when_few_people_have_a_hit(case, records_each):
    held = coverage.rare_hit_coverage(*coverage.RARE_HITS[case], records_each, 600)
    assert min(held.values()) >= 0.97, held


def test_hits_in_different_people_are_more_evidence_than_hits_in_a_few():
    member, groups = np.arange(2000) < 1000, np.arange(2000) // 4
    sides = split_sides(member, groups)
    apart = sides.members.mean(np.isin(np.arange(2000), 4 * np.arange(12))[None])
    together = sides.members.mean((np.arange(2000) < 12)[None])
    # Twelve clumps of one, and two unseen ones of four: 1,000 x 20 / 44. Student's t takes off 1%.
    assert apart.effective_size(0.025) == pytest.approx(1000 * 20 / 44, rel=0.02)
    assert together.effective_size(0.025) == pytest.approx(250, rel=0.02)


@pytest.mark.parametrize("leak", coverage.JUST_OVER)
def test_a_leak_just_over_a_limit_rarely_passes(leak):
    assert coverage.pass_rate(coverage.JUST_OVER[leak], 10_000, 200) <= 0.05


def test_no_leak_passes():
    assert coverage.pass_rate(coverage.LEAKS["none"], 10_000, 20) == 1


def test_intervals_are_not_needlessly_wide():
    widths = []
    for seed in range(40):
        scores, member = coverage.Leak(1).draw(10_000, np.random.default_rng(seed))
        ranking, sides = rank(scores, member), split_sides(member)
        widths.append(
            [each.high - each.low for each in (auc_interval(ranking, sides), tpr_interval(ranking, sides, 0.01))]
        )
    auc, tpr = np.mean(widths, axis=0)
    assert auc < 0.015
    # The delta method gives a standard error of 0.0068.
    assert tpr < 1.15 * 2 * 1.96 * 0.0068


def test_no_hit_gives_the_clopper_pearson_bound():
    member = np.arange(2000) < 1000
    tpr = tpr_interval(rank(np.zeros(2000), member), split_sides(member), 0.01)
    assert (tpr.value, tpr.low) == (0, 0)
    assert tpr.high == pytest.approx(stats.beta.ppf(0.975, 1, 1000), rel=1e-4)


def test_perfect_separation_leaves_doubt():
    member = np.arange(40) < 20
    auc = auc_interval(rank(member, member), split_sides(member))
    assert auc.value == auc.high == 1
    assert 0.8 < auc.low < 0.95


def test_repeating_a_model_adds_no_evidence():
    scores, member = coverage.Leak(1).draw(1000, np.random.default_rng(0))
    many = np.tile(scores, (8, 1)), np.tile(member, (8, 1))
    for interval in (auc_interval, lambda ranking, sides: tpr_interval(ranking, sides, 0.05)):
        one, pooled = interval(rank(scores, member), split_sides(member)), interval(rank(*many), split_sides(many[1]))
        assert pooled.high - pooled.low >= 0.99 * (one.high - one.low)
