"""Adapters whose tuning added tokens. `parity/test_grown_vocabulary.py` compares their scores with PEFT's."""

import json
import math
import shutil

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxpriv
from jaxpriv.adapters.vocabulary import find_new_tokens
from jaxpriv.attacks.secrets import Surprisals, pack_surprisals
from jaxpriv.language.hf.adapter import apply_adapter
from jaxpriv.language.hf.adapter_config import read_adapter_config
from jaxpriv.language.hf.checkpoint import load_checkpoint
from jaxpriv.language.hf.resizing import resized
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.language.scoring.new_tokens import with_new_tokens
from jaxpriv.signals.tokens import Predictions, TokenSignals
from tests.cases import scores
from tests.language import FIXTURES, VOCABULARY, bare, copy_of, load, made_up_texts

pytestmark = pytest.mark.usefixtures("one_device")

TABLES = ("model.embed_tokens.weight", "lm_head.weight")
TOKENS = len(load_tokenizer([FIXTURES / "tokenizer"]).inner)
ROWS = VOCABULARY + 2
TEXTS = [f"{text}<new{ROWS - 1}>" for text in made_up_texts(8)]


def grown_tokenizer(folder):
    tokenizer = load_tokenizer([FIXTURES / "tokenizer"]).inner
    tokenizer.add_tokens([f"<new{number}>" for number in range(TOKENS, ROWS)])
    tokenizer.save_pretrained(folder)
    return folder


def with_rows(tensors, new_rows):
    return {key: np.vstack([tensors[key], np.tile(new_rows(tensors[key]), (2, 1))]) for key in TABLES}


def resized_base(folder):
    def filled(found):
        return found | with_rows(found, lambda table: table.mean(axis=0))

    return grown_tokenizer(copy_of("llama", folder, config={"vocab_size": ROWS}, tensors=filled))


def grown_adapter(folder):
    """Its tables are the base's, with two rows of its own."""
    tables = with_rows(load_file(FIXTURES / "llama/model.safetensors"), lambda table: 3 * table[7])
    stored = {f"base_model.model.{key}": values for key, values in tables.items()}
    return grown_tokenizer(copy_of("llama-lora", folder, tensors=lambda found: found | stored))


def audit(base, adapter=None, **given):
    return jaxpriv.audit_adapter(
        base, adapter, TEXTS[:4], TEXTS[4:], attacks=["loss", "ref"], shadows=0, progress=False, **given
    )


def test_the_published_base_and_a_resized_one_give_the_same_scores(tmp_path):
    adapter, published = grown_adapter(tmp_path), copy_of("llama", tmp_path)
    copy = shutil.copytree(FIXTURES / "tokenizer", resized_base(tmp_path / "resized"), dirs_exist_ok=True)
    reports = [audit(base, adapter) for base in (published, copy)]
    for report in reports:
        assert [check.limits_a_pass for check in report.checks if check.name == "new_tokens"] == [True]
    for attack in ("loss", "ref"):
        np.testing.assert_allclose(*(scores(report)[attack] for report in reports), atol=1e-5)


def test_new_tokens_are_found_in_added_spare_and_mean_rows(tmp_path):
    tokenizer, published = load_tokenizer([grown_tokenizer(tmp_path / "tokenizer")]), copy_of("llama", tmp_path)

    def found(base, base_rows, token):
        return find_new_tokens(base, tokenizer, [bare([5, token])], base_rows=base_rows, rows=ROWS)

    assert TOKENS < VOCABULARY
    assert found(published, VOCABULARY, ROWS - 1) == found(published, VOCABULARY, TOKENS) == range(TOKENS, ROWS)
    assert found(resized_base(tmp_path / "resized"), ROWS, ROWS - 1) == range(VOCABULARY, ROWS)
    assert not found(published, VOCABULARY, TOKENS - 1)


def test_only_the_new_rows_of_a_table_that_was_saved_for_its_size_count_as_tuned(tmp_path):
    adapter = grown_adapter(tmp_path)
    tuned = apply_adapter(resized(load_checkpoint(FIXTURES / "llama"), ROWS), adapter, read_adapter_config(adapter))
    assert np.flatnonzero(tuned.saved["head"]["weight"]).tolist() == [ROWS - 2, ROWS - 1]


def test_what_peft_saves_beside_a_trained_copy_changes_nothing(tmp_path):
    key = "base_model.model.model.embed_tokens.{}weight"
    original = load_file(FIXTURES / "qwen2/model.safetensors")[TABLES[0]]

    def with_more(shift):
        def edit(found):
            repeat = found[key.format("")] + shift
            return found | {key.format("modules_to_save."): repeat, key.format("original_module."): original}

        return load(FIXTURES / "qwen2", copy_of("saved-table", tmp_path / str(shift), tensors=edit))[0]

    plain, _ = load(FIXTURES / "qwen2", FIXTURES / "saved-table")
    jax.tree.map(np.testing.assert_array_equal, with_more(0).variables, plain.variables)
    with pytest.raises(jaxpriv.InputError, match=r"would ignore .*modules_to_save"):
        with_more(1)


@pytest.mark.parametrize(("count", "bits"), [(1, 0), (2, 6), (1024, 60)])
def test_new_markup_is_no_secret_and_a_choice_among_many_new_tokens_is(count, bits):
    """The target is sure of six new tokens in a row, to each of which the base's own weights give 20 nats."""
    target, base = (Predictions(np.full(6, value), *np.ones((2, 6)), np.full(6, value == 0)) for value in (0.0, -20.0))
    signals = with_new_tokens(TokenSignals(target, base, np.ones(6)), np.full(7, 100), range(100, 100 + count))
    assert Surprisals.unpack(pack_surprisals(signals)).worst_passage().bits == pytest.approx(bits)
    assert signals.gain.sum() == pytest.approx(bits * math.log(2))


def test_a_grown_adapter_needs_its_own_tokenizer_and_its_own_base(tmp_path):
    adapter, base = grown_adapter(tmp_path), copy_of("llama", tmp_path)
    spelling = json.loads((base / "tokenizer.json").read_text())
    vocab = spelling["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    (base / "tokenizer.json").write_text(json.dumps(spelling))
    with pytest.raises(jaxpriv.InputError, match="not the base's with tokens added"):
        audit(base, adapter)
    (adapter / "tokenizer.json").unlink()
    with pytest.raises(jaxpriv.InputError, match="Save the tuning's tokenizer"):
        audit(base, adapter)


@pytest.mark.slow
def test_a_whole_model_may_have_grown_if_its_tokenizer_shows_that(tmp_path):
    base, model = copy_of("llama", tmp_path), resized_base(tmp_path / "model")
    tensors = load_file(model / "model.safetensors")
    save_file(tensors | {"model.norm.weight": 2 * tensors["model.norm.weight"]}, model / "model.safetensors")
    expected = scores(audit(resized_base(tmp_path / "resized"), model=model))["loss"]
    np.testing.assert_allclose(scores(audit(base, model=model))["loss"], expected, atol=1e-5)
    shutil.copytree(FIXTURES / "tokenizer", model, dirs_exist_ok=True)
    with pytest.raises(jaxpriv.InputError, match="the very model that tuning began from"):
        audit(base, model=model)
