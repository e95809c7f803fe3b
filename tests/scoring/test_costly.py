from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxpriv.attacks.catalog import LANGUAGE_ATTACKS
from jaxpriv.inputs.texts.records import Prompt
from jaxpriv.language import lora
from jaxpriv.language.hf.checkpoint import load_checkpoint
from jaxpriv.language.hf.families.catalog import MASKED_MODELS
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.language.measurements import neighbours, noise, prefix
from jaxpriv.language.measurements.substitutes import Proposer
from jaxpriv.texts.passages import plain_passage, render
from tests import language
from tests.language import FIXTURES, TEXTS, bare, load, made_up_texts, per_token, scoring_setup


def ignore(_):
    pass


def proposer(kind="bert", seed=0):
    return Proposer(load_checkpoint(FIXTURES / kind, MASKED_MODELS), load_tokenizer([FIXTURES / "bert"]), seed)


@pytest.fixture(scope="module")
def both():
    return scoring_setup(*load(FIXTURES / "gpt2", FIXTURES / "gpt2-lora"), load_tokenizer([FIXTURES / "tokenizer"]))


def loss(model, ids, last=None):
    return -per_token(model, model, [ids])["log_prob"][-(last or 0) :].mean()


@pytest.mark.parametrize("kind", language.MASKED)
def test_a_masked_models_proposals_match_transformers(kind):
    expected = np.load(FIXTURES / kind / "expected.npz")["weights"]
    expected[:, :5] = 0  # The special tokens.
    weights, tokens = proposer(kind).alternatives(language.MASKED_TEXT, language.masked_dropout())
    np.testing.assert_array_equal(tokens, np.argsort(-expected)[:, :6])
    np.testing.assert_allclose(weights, np.take_along_axis(expected, tokens, axis=1), atol=1e-5)


def test_a_neighbour_changes_one_place_of_the_original_string(both):
    prompt, answer = "Kalo  ASKS about:\n", " ".join(made_up_texts(3))
    (text,) = both.tokenizer.encode([render(Prompt(prompt, answer), None, instructions_as_chat=False)], 160)
    answers, whole = neighbours.propose_neighbours(text, proposer(), ("answers", "whole"))
    assert len(answers) == len(whole) == 25
    assert all(each.text.startswith(prompt) and each.answers == ((len(prompt), len(each.text)),) for each in answers)
    for each in whole:
        original = text.passage.text
        start = next(
            place
            for place, pair in enumerate(zip(each.text + "\0", original + "\1", strict=False))
            if len(set(pair)) > 1
        )
        assert each.text.endswith(original[start + 12 :])
    assert neighbours.propose_neighbours(text, proposer(), ("whole",)) == [whole]
    assert neighbours.propose_neighbours(text, proposer(seed=1), ("whole",)) != [whole]


def test_neighbours_losses_are_averaged_and_a_text_without_any_scores_zero(both):
    own = {"asks about parcel": ["asks about invoice", "asks about late order"], "late order": [""]}
    texts = both.tokenizer.encode([plain_passage(text) for text in own], 160)
    found = neighbours.neighbour_losses(both, own, both.scorer.of_base).measure(texts, ignore)
    models = {"target": both.scorer.target, "base": both.scorer.base}
    others = both.tokenizer.encode([plain_passage(text) for text in own["asks about parcel"]], 160)
    for role, model in models.items():
        expected = [np.mean([loss(model, each.ids) for each in others]), loss(model, texts[1].ids)]
        np.testing.assert_allclose(found[f"{role}_neighbour_loss"][0], expected, atol=1e-5)
    own, *around = np.exp([[-loss(model, each.ids) for model in models.values()] for each in (texts[0], *others)])
    by_target, by_reference = own - np.mean(around, axis=0)
    np.testing.assert_allclose(LANGUAGE_ATTACKS["spv"].score(found)[0], [by_target - by_reference, 0], rtol=1e-3)


def test_target_and_base_get_the_same_noise_and_a_tied_head_one_draw():
    target, base = load(FIXTURES / "gpt2", FIXTURES / "embedding")

    def added(model):
        noisy = noise.add_noise(model.variables, jax.random.key(0), 0.5, tied=True)["params"]
        return jax.tree.map(np.subtract, noisy, lora.merge(model.variables)["params"])

    own, based = added(target), added(base)
    np.testing.assert_allclose(own.pop("head")["weight"], based["embed"]["weight"], atol=1e-6)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6), own, based)
    assert based["embed"]["weight"].std() == pytest.approx(0.5, rel=0.05)
    assert not np.allclose(based["final_norm"]["weight"], based["final_norm"]["bias"])


def test_mope_measures_curvature_and_not_slope(both):
    def rise(spread):
        measurement = noise.noisy_losses(replace(both, probes=replace(both.probes, mope_noise=spread)), "target")
        noisy = measurement.measure([bare(TEXTS[2])], ignore)["target_noisy_loss"][0, 0]
        return noisy - loss(both.scorer.target, TEXTS[2])

    assert rise(0.006) == pytest.approx(4 * rise(0.003), rel=0.1)


@pytest.mark.parametrize("start", [0, 1])
def test_recall_scores_the_same_tokens_and_drops_prefix_texts_to_fit(both, start):
    shots = [list(range(10 * size, 10 * size + 50)) for size in range(5)]
    opening = [0] * start
    texts = [replace(bare(opening + ids), start=start) for ids in (*shots, TEXTS[2])]
    found = prefix.prefixed_losses(both, texts[:5]).measure(texts[5:], ignore)["prefixed_loss"]
    expected = loss(both.scorer.target, opening + shots[0] + shots[1] + TEXTS[2], last=len(TEXTS[2]) - 1 + start)
    assert found[0, 0] == pytest.approx(expected, abs=1e-5)
