"""The margin of a pair, and KTO's label, show leaks that no single answer's score does."""

import numpy as np
import pytest

from jaxpriv.adapters.checks import check_learning
from jaxpriv.adapters.preferences import check_preference_learning, is_preference_tuned, margin_scores, scores_by_label
from jaxpriv.inputs.texts.records import Prompt, Record
from jaxpriv.inputs.texts.split import Split
from jaxpriv.metrics.roc import rank
from jaxpriv.report.evidence import Scored

COUNT = 600
MEMBER, DESIRABLE = np.arange(COUNT) < COUNT // 2, np.arange(COUNT) % 3 > 0
COMMON, NOISE, OTHER_NOISE = np.random.default_rng(0).normal(size=(3, COUNT))


def answers(gain, reading="", *, labelled=False, tokens=4):
    """Answers whose tokens each became likelier by their `gain`."""
    records = [Record(None, None, Prompt("", ""), desirable=bool(each) if labelled else None) for each in DESIRABLE]
    split = Split(records, np.arange(COUNT).astype(str), MEMBER, np.arange(COUNT), copies=0)
    counts = np.broadcast_to(tokens, COUNT)
    measured = {"ref": gain, "base_loss": 0 * gain + 20, "target_loss": 20 - gain, "scored_tokens": counts}
    return Scored("answers", split, [], measured, reading=reading)


def auc(scores):
    return rank(scores, MEMBER).auc


def test_the_margin_shows_a_leak_though_both_answers_became_less_likely():
    chosen = answers(-5 + COMMON + 0.1 * (NOISE + MEMBER))
    rejected = answers(-5 + COMMON + 0.1 * (OTHER_NOISE - MEMBER), "rejected")
    assert max(abs(auc(each.measured["ref"]) - 0.5) for each in (chosen, rejected)) < 0.07
    margin = margin_scores([chosen, rejected], ["ref"], {})["margin"]
    assert min(auc(margin.scores[name][0]) for name in ("ref", "reward")) > 0.8
    assert not check_learning([chosen, rejected]).passed
    assert check_preference_learning([chosen, rejected]).passed


def test_each_margin_compares_the_two_answers_in_one_reading():
    gains = {"": 1, "ended": 2, "tail": 3, "rejected": 10, "rejected_restored": 20, "rejected_restored_tail": 40}
    margins = margin_scores([answers(np.full(COUNT, gain), name) for name, gain in gains.items()], ["ref"], {})
    found = {name: each.scores["ref"][0, 0] for name, each in margins.items()}
    assert found == {"margin": 2 - 10, "tail_margin": 3 - 10, "restored_margin": 2 - 20, "restored_tail_margin": 3 - 40}


def test_a_pair_with_an_empty_answer_has_no_margin():
    margin = margin_scores([answers(NOISE), answers(NOISE, "rejected", tokens=np.arange(COUNT))], ["ref"], {})["margin"]
    assert margin.ids.tolist() == [str(row) for row in range(1, COUNT)]


def test_labels_show_a_leak_that_cancels_in_one_score():
    direction = np.where(DESIRABLE, 1, -2)
    labelled = answers(-9 + NOISE + direction * (3 + MEMBER), labelled=True)
    labelled.split.records[1] = Record(None, None, Prompt("", ""))  # One missing label must not hide it.
    assert auc(labelled.measured["ref"]) < 0.6
    assert auc(scores_by_label([labelled], ["ref"], {})["by_label"].scores["ref"][0]) > 0.78
    assert not check_learning([labelled]).passed
    assert check_preference_learning([labelled]).passed


def test_labels_alone_fake_no_leak():
    labelled = answers(NOISE + 5 * DESIRABLE, labelled=True)
    assert auc(scores_by_label([labelled], ["ref"], {})["by_label"].scores["ref"][0]) == pytest.approx(0.5, abs=0.06)
    assert scores_by_label([answers(NOISE)], ["ref"], {}) == {}


def test_an_adapter_that_only_does_harm_has_learnt_no_preference():
    assert check_preference_learning([answers(NOISE - 5), answers(OTHER_NOISE - 5, "rejected")]) is None
    assert check_preference_learning([answers(NOISE - 5, labelled=True)]) is None


def test_the_margin_is_also_taken_over_a_reference():
    shadowed = {"answers": {"ref_shadow": NOISE}, "rejected_answers": {"ref_shadow": OTHER_NOISE}}
    margin = margin_scores([answers(COMMON), answers(COMMON, "rejected")], ["ref"], shadowed)["margin"]
    np.testing.assert_array_equal(margin.scores["ref_shadow"][0], NOISE - OTHER_NOISE)


def test_labelled_answers_that_were_all_learnt_were_not_tuned_on_preferences():
    assert not is_preference_tuned([answers(NOISE + 1, labelled=True)])
    assert not is_preference_tuned([answers(NOISE - 1)])
    assert is_preference_tuned([answers(NOISE + np.where(DESIRABLE, 1, -1), labelled=True)])
