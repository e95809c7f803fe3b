import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxpriv.attacks import extraction
from jaxpriv.attacks.catalog import TOKEN_ATTACKS
from jaxpriv.attacks.tokens import min_k
from jaxpriv.signals.tokens import Predictions, TokenSignals
from tests.cases import reference


def predictions(log_probs, correct=None):
    size = len(log_probs)
    correct = np.zeros(size, bool) if correct is None else np.array(correct, bool)
    return Predictions(np.array(log_probs, float), np.full(size, -3.0), np.full(size, 4.0), correct)


def signals(target, base, correct=None):
    return TokenSignals(predictions(target, correct), predictions(base), np.full(len(base), 0.25))


@pytest.mark.parametrize("case", reference("paired_tokens"), ids=lambda case: case["name"])
def test_ez_and_wbc_match_their_authors_code(case):
    found = signals(case["target_logprobs"], case["base_logprobs"], case["target_top1_correct"])
    # Their fallback of 0 would call the best memorised text the least exposed.
    ez = case["ez_mia"] / (1 + case["ez_mia"]) if case["ez_mia"] else 1
    assert TOKEN_ATTACKS["ez"].score_text(found, "") == pytest.approx(ez, rel=1e-6)
    assert TOKEN_ATTACKS["wbc"].score_text(found, "") == pytest.approx(case["wbc"], rel=1e-6)


@pytest.mark.parametrize("case", reference("distilgpt2"), ids=lambda case: case["text"][:12])
def test_loss_zlib_and_min_k_match_their_peers(case):
    found, peer = signals(case["token_logprobs"], case["token_logprobs"]), case["mink_plus_plus"]
    assert TOKEN_ATTACKS["loss"].score_text(found, "") == pytest.approx(peer["loss"], abs=1e-5)
    assert TOKEN_ATTACKS["zlib"].score_text(found, case["text"]) == pytest.approx(peer["zlib"], abs=1e-5)
    for share in (0.1, 0.2, 0.5, 1.0):
        assert min_k(found.target, share) == pytest.approx(peer[f"mink_{share}"], abs=1e-5)


def test_scores_match_a_case_worked_by_hand():
    found = signals([-1, -5, -2], [-4, -4, -7], correct=[0, 0, 1])
    expected = {"mink": -5, "minkpp": -1, "ref": 7 / 3, "mink_ref": 2, "minkpp_ref": 1, "informia": 7 / 3 + 0.25}
    # With under two errors after the first token, every token counts.
    expected["ez"] = 8 / 9
    assert {name: TOKEN_ATTACKS[name].score_text(found, "") for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("name", TOKEN_ATTACKS)
@given(st.lists(st.floats(-30, -1), min_size=1, max_size=50))
def test_every_attack_scores_a_likelier_text_higher(name, base):
    unchanged, raised = (TOKEN_ATTACKS[name].score_text(signals(np.add(base, gain), base), "text") for gain in (0, 0.5))
    assert -np.inf < unchanged < raised < np.inf


@pytest.mark.parametrize(
    ("tokens", "scored", "length"), [(100, 99, 32), (40, 39, 20), (15, 14, 0), (100, 9, 9), (100, 7, 0)]
)
def test_a_short_record_is_probed_on_half_its_length(tokens, scored, length):
    assert extraction.span_length(32, tokens, scored) == length


def test_a_span_is_found_at_any_offset_and_needs_every_token():
    correct = np.zeros(60, bool)
    correct[3:10] = correct[50:58] = True
    found = TokenSignals(predictions(np.zeros(60), correct), predictions(np.zeros(60)), np.zeros(60))
    assert np.flatnonzero(extraction.extracted_tokens(extraction.completions(found, 8), 8)).tolist() == [*range(50, 58)]
    by_both = extraction.completions(TokenSignals(found.target, found.target, np.zeros(60)), 8)
    assert not extraction.extracted_tokens(by_both, 8).any()


def test_rare_repeated_and_boilerplate_spans_are_told_apart():
    opening = list(range(12))
    bodies = [range(100, 112), range(200, 212), range(200, 212), range(300, 312), range(400, 412)]
    tokens, member = [np.array([*opening, *body]) for body in bodies], np.array([1, 1, 1, 1, 0], bool)
    # All complete the opening, the fourth runs on by luck, and the first three complete their bodies.
    correct = [np.arange(24) < reach for reach in (24, 24, 24, 14, 12)]
    zeros = np.zeros(24)
    flags = [
        extraction.completions(TokenSignals(predictions(zeros, each), predictions(zeros), zeros), 8) for each in correct
    ]
    found = extraction.probe(tokens, flags, np.full(5, 8), member)
    assert [np.flatnonzero(each).tolist() for each in (found.rare, found.repeated)] == [[0], [1, 2]]
    assert found.boilerplate.all()
    assert not found.by_base.any()
