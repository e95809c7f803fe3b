"""What every `Scorer` promises. `test_scorers.py` runs it on jaxpriv's own, and `parity/test_scorer.py` on PyTorch."""

import numpy as np
import pytest

from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.language.measurements import one_pass, prefix
from jaxpriv.language.measurements.setup import ProbeSettings, ScoringSetup
from jaxpriv.language.measurements.stored import measure_texts
from jaxpriv.language.scoring.jax_scorer import JaxScorer
from jaxpriv.runs.store import MemoryStore
from jaxpriv.texts.passages import plain_passage
from tests.language import FIXTURES, TEXTS, VOCABULARY, load, made_up_texts

BASE, ADAPTER, OTHER_ADAPTER = FIXTURES / "gpt2", FIXTURES / "gpt2-lora", FIXTURES / "embedding"
# Two of them have no prediction.
RAGGED = [np.array(ids, np.int32) for ids in (TEXTS[0], [], [7], *TEXTS[1:])]


def in_order(results):
    by_text = dict(results)
    assert sorted(by_text) == [0, 3, 4]
    return [by_text[text] for text in sorted(by_text)]


def ignore(_):
    pass


class ScorerContract:
    """A subclass has the fixture `make`, which gives a function from the folders of a base and an adapter."""

    @pytest.fixture
    def scorer(self, make):
        return make(BASE, ADAPTER)

    def test_it_knows_its_sizes(self, scorer):
        assert (scorer.context, scorer.vocabulary) == (160, VOCABULARY)

    def test_signals_are_the_recorded_ones_of_peft(self, scorer):
        expected, signals = np.load(ADAPTER / "expected.npz"), in_order(scorer.token_signals(RAGGED, ignore))
        rows = [
            vars(each.target) | {"base_log_prob": each.base.log_prob, "divergence": each.divergence} for each in signals
        ]
        for name in rows[0]:
            found = np.concatenate([row[name] for row in rows])
            np.testing.assert_allclose(found * 1.0, expected[name] * 1.0, atol=1e-4, err_msg=name)

    def test_log_probs_are_those_of_the_target_and_of_the_base(self, scorer):
        expected = np.load(ADAPTER / "expected.npz")
        for name, each in {"log_prob": scorer, "base_log_prob": scorer.of_base()}.items():
            found = np.concatenate(in_order(each.log_probs(RAGGED, ignore)))
            np.testing.assert_allclose(found, expected[name], atol=1e-4, err_msg=name)

    @pytest.mark.parametrize("method", ["log_probs", "token_signals"])
    def test_progress_adds_up_to_one_and_nothing_to_predict_gives_nothing(self, scorer, method):
        steps = []
        list(getattr(scorer, method)(RAGGED, steps.append))
        assert sum(steps) == pytest.approx(1)
        assert list(getattr(scorer, method)(RAGGED[1:3], ignore)) == []

    def test_the_fingerprint_follows_the_weights(self, scorer, make):
        assert scorer.fingerprint() == make(BASE, ADAPTER).fingerprint()
        assert len({each.fingerprint() for each in (scorer, scorer.of_base(), make(BASE, OTHER_ADAPTER))}) == 3

    def test_the_measurements_that_need_no_weights_run_on_it(self, scorer):
        tokenizer = load_tokenizer([FIXTURES / "tokenizer"])
        texts = tokenizer.encode([plain_passage(text) for text in made_up_texts(6)], None)

        def measured(scorer):
            # Some of the texts need two windows.
            setup = ScoringSetup(scorer, tokenizer, 24, ("whole",), ProbeSettings())
            found = {}
            for name, each in enumerate([one_pass.one_pass(setup), prefix.prefixed_losses(setup, texts[:1])]):
                found |= measure_texts(str(name), each, setup, texts[1:], MemoryStore(), progress=False)
            return found

        found, expected = measured(scorer), measured(JaxScorer(*load(BASE, ADAPTER)))
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            # Surprisals are rounded to whole steps. As unsigned integers, their difference would wrap around.
            tolerance = 1 if name.endswith("surprisals") else 1e-4
            np.testing.assert_allclose(1.0 * found[name], values, atol=tolerance, rtol=1e-4, err_msg=name)
