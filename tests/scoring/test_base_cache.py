from dataclasses import replace

import numpy as np
import pytest

from jaxpriv.language.head import LogitMap
from jaxpriv.language.scoring import base_cache
from jaxpriv.language.scoring.jax_scorer import JaxScorer
from jaxpriv.runs.store import MemoryStore
from tests.language import ADAPTERS, FIXTURES, TEXTS, load

RAGGED = [np.array(ids, np.int32) for ids in (TEXTS[0], [], [7], *TEXTS[1:])]


def table(found):
    rows = [[*vars(each.target).values(), *vars(each.base).values(), each.divergence] for _, each in sorted(found)]
    return np.concatenate(rows, axis=1)


def test_the_base_is_run_once_for_the_same_weights_and_records(monkeypatch):
    (target, base), cache, ran = load(FIXTURES / "gpt2", FIXTURES / "gpt2-lora"), MemoryStore(), []
    run = base_cache.run_models
    monkeypatch.setattr(base_cache, "run_models", lambda models, *rest: ran.extend(models) or run(models, *rest))

    def passes_of_the_base(base, texts):
        ran.clear()
        found = table(JaxScorer(target, base).with_base_cache(cache).token_signals(texts, lambda _: None))
        np.testing.assert_allclose(
            found, table(JaxScorer(target, base).token_signals(texts, lambda _: None)), atol=5e-5
        )
        return sum(each is base for each in ran)

    assert [passes_of_the_base(base, RAGGED) for _ in range(2)] == [1, 0]
    assert passes_of_the_base(base, RAGGED[::-1]) == 1
    assert passes_of_the_base(replace(base, hashes={"model.safetensors": "other"}), RAGGED) == 1


@pytest.mark.parametrize(
    ("adapter", "shared"), [("embedding", True), ("saved-head", False), ("dora-head", False), ("tokens", False)]
)
def test_a_changed_head_is_noticed(adapter, shared):
    scorer = JaxScorer(*load(FIXTURES / ADAPTERS[adapter][0], FIXTURES / adapter)).with_base_cache(MemoryStore())
    assert (scorer.cache is not None) == shared


def test_logits_that_are_no_plain_product_are_not_cached():
    base = load(FIXTURES / "gpt2")[0]
    scaled = replace(base, architecture=replace(base.architecture, logit_map=LogitMap(scale=2)))
    assert base_cache.obstacle(scaled, scaled) == "this model's logits are not a plain product"
