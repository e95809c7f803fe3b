from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

import jaxpriv
from jaxpriv.language.generation import generate
from jaxpriv.language.hf.prompts import embeddings
from jaxpriv.language.sampling import Sampling, chances, pick
from tests.language import FIXTURES, TEXTS, load, per_token

PROMPTS = [np.array(ids[:size]) for ids, size in zip(TEXTS, (1, 9, 14), strict=True)]


def test_cached_greedy_tokens_are_the_likeliest_in_a_whole_pass_and_stop_at_an_end():
    model, base = load(FIXTURES / "qwen2", FIXTURES / "qwen2-lora")
    found = generate(model, PROMPTS, 12, ends=[-2])
    for prompt, rest in zip(PROMPTS, found, strict=True):
        assert per_token(model, base, [[*prompt, *rest]])["correct"][-12:].all()
    end = found[1][5]
    expected = [rest.tolist()[: [*rest, end].index(end)] for rest in found]
    assert [rest.tolist() for rest in generate(model, PROMPTS, 12, ends=[end])] == expected
    with pytest.raises(jaxpriv.InputError, match="do not fit the context"):
        generate(model, PROMPTS, 150)


def test_a_prompt_of_embeddings_acts_as_those_tokens_do():
    base, shots = load(FIXTURES / "gpt2")[0], TEXTS[2][:7]
    prompted = replace(base, variables=base.variables | {"prompt": {"vectors": embeddings(base, np.array(shots))}})
    expected = np.concatenate([per_token(base, base, [shots + ids])["log_prob"][7:] for ids in TEXTS])
    np.testing.assert_allclose(per_token(prompted, base, TEXTS)["log_prob"], expected, atol=1e-4)
    for prompt, rest in zip(PROMPTS, generate(prompted, PROMPTS, 6), strict=True):
        assert per_token(base, base, [[*shots, *prompt, *rest]])["correct"][-6:].all()


def test_filters_give_the_shares_worked_out_by_hand():
    logits, unseen = np.log([[0.1, 0.5, 0.15, 0.25]]), np.zeros((1, 4), bool)
    for options, kept in ((Sampling(1, top_p=0.7), [0, 2, 0, 1]), (Sampling(1, top_k=3), [0, 10, 3, 5])):
        np.testing.assert_allclose(chances(logits, unseen, options)[0], np.divide(kept, sum(kept)), atol=1e-6)
    penalised = chances(np.array([[2.0, -1, 1]]), np.array([[True, True, False]]), Sampling(0.5, repetition_penalty=2))
    np.testing.assert_allclose(penalised[0], jax.nn.softmax(np.array([2.0, -4, 2])), atol=1e-6)


def test_draws_follow_the_shares_across_blocks():
    logits = np.full((4000, 600), -np.inf, np.float32)
    tokens, shares = [3, 200, 256, 599], np.array([0.1, 0.2, 0.3, 0.4])
    logits[:, tokens] = np.log(shares)
    drawn = jax.jit(pick, static_argnums=3)(logits, logits > 0, jax.random.split(jax.random.key(0), 4000), Sampling(1))
    assert stats.chisquare(np.bincount(drawn)[tokens], 4000 * shares).pvalue > 0.01


def test_a_greedy_pick_takes_the_first_of_equal_logits():
    logits = np.random.default_rng(0).integers(4, size=(20, 9)).astype(np.float32)
    np.testing.assert_array_equal(pick(logits, logits < 0, None, Sampling()), logits.argmax(axis=1))
