import numpy as np
import pytest

import jaxpriv
from jaxpriv.inputs.origins import Origin
from jaxpriv.report.building import build_report
from jaxpriv.report.evidence import Evidence
from jaxpriv.report.record_index import RecordIndex
from jaxpriv.report.subject import Subject
from jaxpriv.verdict.canaries import MARKERS, check_canary_bound, check_markers, measure_canary_bound
from jaxpriv.verdict.limits import Limits, ReportSettings
from jaxpriv.verdict.scores import AttackScores


def bound_for(shift, dp=None):
    random = np.random.default_rng(0)
    included = random.random(1000) < 0.5
    return measure_canary_bound(random.normal(size=1000) + shift * included, included, dp)


def report_with(bound, dp=None):
    """Its ordinary records leak nothing."""
    numbers = np.arange(20_000)
    scores = {"loss": np.random.default_rng(0).normal(size=(1, 20_000))}
    records = AttackScores(scores, (numbers < 10_000)[None], numbers.astype(str), numbers, np.zeros(20_000, bool))
    return build_report(
        "language_model",
        [Subject("whole", scope="weights", shadows=0, utility={}, dp=dp)],
        Evidence({"whole": records}, RecordIndex(records.ids, records.member[0], [Origin()] * 20_000)),
        [],
        limits=Limits(),
        settings=ReportSettings(),
        bound_epsilon=False,
        provenance={},
        canary_bound=bound,
    )


def test_canaries_beyond_the_limits_withhold_a_pass_and_never_fail():
    assert report_with(bound_for(0)).verdict == "pass"
    report = report_with(bound_for(10))
    assert report.verdict == "inconclusive"
    assert "beyond the limits" in report.reasons[0]


def test_gate_holds_the_bound_to_its_own_limits():
    report = report_with(bound_for(0.4))
    assert report.verdict == "pass"
    assert 0.15 < report.canary_bound.mu < 0.35
    stricter = jaxpriv.gate(report, max_auc=0.54)
    assert stricter.verdict == "inconclusive"
    assert "canaries" in stricter.reasons[0]
    assert jaxpriv.gate(stricter, max_auc=0.6).verdict == "pass"


@pytest.mark.parametrize(("epsilon", "verdict"), [(0.3, "inconclusive"), (3.0, "pass")])
def test_a_bound_within_the_limits_can_still_contradict_a_claim(epsilon, verdict):
    mechanism = {"noise_multiplier": 2.0, "sampling_rate": 1.0, "steps": 1, "clip": 1.0, "unit": "record"}
    dp = {"epsilon": epsilon, "delta": 1e-6, **mechanism}
    bound = bound_for(0.4, dp)
    assert bound.delta == 1e-6
    assert report_with(bound, dp).verdict == verdict
    assert ("do not trust" in check_canary_bound(bound, Limits(), dp).detail) == (verdict != "pass")


@pytest.mark.parametrize(
    ("learnt", "passed", "words"),
    [
        ([0, 1], True, "has learnt the markers of train.jsonl"),
        ([], False, "original"),
        ([0], False, "original"),
        ([7, 8], False, "original"),
        ([0, 1, 2, 3], False, "trained on the non-members"),
    ],
)
def test_markers_tell_which_files_were_trained_on(learnt, passed, words):
    gains = np.linspace(0, 1, MARKERS)
    gains[learnt] += 10
    check = check_markers(gains)
    assert check.passed == passed
    assert words in check.detail


def test_markers_that_tie_were_not_learnt():
    assert not check_markers(np.zeros(MARKERS)).passed
