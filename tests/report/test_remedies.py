import math

import numpy as np
import pytest
from scipy import stats

from jaxpriv.adapters.config import parse_remedies
from jaxpriv.report.sections.remedies import Remedies, Remedy
from jaxpriv.verdict.comparison import recommend
from jaxpriv.verdict.exposure import check_exposure, measure_exposure
from jaxpriv.verdict.limits import Limits
from jaxpriv.verdict.rules import judge
from jaxpriv.verdict.scores import AttackScores


def test_one_of_many_candidates_needs_more_to_pass():
    member = np.arange(4000) < 2000
    scores = np.tile(stats.norm.ppf((np.arange(2000) + 0.5) / 2000), 2) + 0.285 * member
    attack_scores = AttackScores(
        {"ref": scores[None]}, member[None], np.arange(4000).astype(str), np.arange(4000), member & False
    )
    alone, chosen = (judge({"whole": attack_scores}, [], Limits(), [0.01, 0.001], (), count) for count in (1, 10))
    assert (alone.verdict, chosen.verdict, chosen.findings) == ("pass", "inconclusive", alone.findings)


def test_only_a_publishable_pass_that_keeps_half_is_recommended():
    def row(name, verdict, kept, publishable=True):
        return Remedy(name, 0, None, publishable, [], verdict, perplexity=100 - 50 * kept, kept=kept)

    def recommended(*rows):
        return recommend(Remedies(list(rows), [], 100, "a", None, None).candidates())

    unfit = [row("a", "fail", 1), row("b", "inconclusive", 0.9), row("c", "pass", 0.49), row("d", "pass", 1, False)]
    assert recommended(*unfit) is None
    assert recommended(*unfit, row("e", "pass", 0.5), row("f", "pass", 0.6)) == "f"


def test_exposure_counts_ties_against_the_canary_and_extrapolates_past_the_cap():
    others = stats.norm.ppf((np.arange(1023) + 0.5) / 1023)
    control, planted = measure_exposure("whole", np.array([0, 4, 4]), np.r_[others[-1], others[2], -6, others])
    assert (control.bits, planted.bits[0], planted.cap) == ([0], 8, 10)
    assert planted.bits[1] == pytest.approx(-stats.norm.logcdf(-6) / math.log(2), rel=0.1)
    assert planted.p_value == pytest.approx(stats.combine_pvalues([4 / 1024, 1 / 1024]).pvalue)


def test_secrets_that_were_not_learnt_average_1_44_bits_and_seldom_raise_an_alarm():
    random, repeats = np.random.default_rng(0), np.repeat([1, 4], 3)
    runs = [measure_exposure("whole", repeats, np.r_[random.random(6), 0, random.random(254)]) for _ in range(600)]
    assert np.mean([each.bits for found in runs for each in found]) == pytest.approx(1 / math.log(2), abs=0.1)
    assert sum(not check.passed for found in runs for check in check_exposure(found)) <= 12


@pytest.mark.parametrize(
    ("sections", "names"),
    [
        ({}, ["undefended", "fewer epochs", "dropout", "without up and gate", "weight decay", "dp_sgd"]),
        ({"compare": {"once": {"train": {"epochs": 1}}, "plain": {}}}, ["plain", "once"]),
        ({"cwrf": {}, "controls": True}, ["undefended", "fewer epochs", "cwrf", "cwrf, rate 0", "cwrf, random mask"]),
        ({"method": "full", "train": {"epochs": 1}}, ["undefended", "fewer epochs", "weight decay"]),
        (
            {"precurious": {}, "each_epoch": True, "train": {"epochs": 2}},
            ["undefended", "undefended, epoch 1", "precurious", "precurious, epoch 1"],
        ),
    ],
)
def test_the_undefended_entry_is_first_and_one_has_fewer_epochs(sections, names):
    entries = parse_remedies({"base": "base"} | sections)
    assert [entry.name for entry in entries] == names
    assert 0 < entries[1].length < entries[0].length
