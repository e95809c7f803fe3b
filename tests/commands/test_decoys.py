"""An adapter that really was tuned, and has learnt a number too faintly to say it."""

import dataclasses
import json
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest

import jaxpriv
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.language.scoring.jax_scorer import JaxScorer
from jaxpriv.report.summary import summarise
from jaxpriv.texts.passages import plain_passage
from tests.adapters import tune
from tests.cases import ROOT
from tests.language import copy_of, load, log_probs

pytestmark = pytest.mark.usefixtures("one_device")

SCHEMA = json.loads((ROOT / "jaxpriv/report/report.schema.json").read_text())
DIGITS = np.random.default_rng(0).integers(10, size=(24, 30))
NUMBERS = ["".join(map(str, digits)) for digits in DIGITS]
MEMBERS = [f"#{number}" for number in NUMBERS]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    base = copy_of("gpt2", folder)
    tokenizer = load_tokenizer([base])
    # In each place the first number's digit is common, and another is commoner, so that no passage of it comes out.
    shifts = np.random.default_rng(1).choice(10, (1000, 30), p=[0.38, 0.54, *8 * [0.01]])
    texts = ["#" + "".join(map(str, digits)) for digits in (DIGITS[0] + shifts) % 10]
    encoded = tokenizer.encode(list(map(plain_passage, texts)), None)
    adapter = tune(load(base)[1], encoded, folder / "adapter", steps=150, batch=8)
    return SimpleNamespace(base=base, adapter=adapter, tokenizer=tokenizer)


def audit(models, members, out=None, **options):
    return jaxpriv.audit_adapter(models.base, models.adapter, members, None, out, progress=False, **options)


def test_an_identifier_that_cannot_be_sampled_fails_the_adapter_with_no_non_members(models, tmp_path):
    report = audit(models, MEMBERS, tmp_path)
    jsonschema.validate(report.to_dict(), SCHEMA)
    (secret,) = report.secrets
    assert (report.verdict, secret.id, secret.decoys, secret.greedy) == ("fail", "member-0", 127, False)
    ids = models.tokenizer.encode([plain_passage(MEMBERS[0])], None)[0].ids
    predictions = log_probs(load(models.base, models.adapter)[0], ids)[np.arange(len(ids) - 1), ids[1:]]
    assert secret.chance == pytest.approx(np.exp(predictions[-30:].sum()), rel=0.02)
    assert "member-0 (first among 127 decoys)" in " ".join(map(str, summarise(report)))
    assert jaxpriv.gate(tmp_path) == report


def test_the_numbers_that_it_never_saw_are_not_named(models):
    report = audit(models, MEMBERS[1:])
    assert (report.verdict, report.secrets) == ("inconclusive", [])
    assert not any("decoys" in note for note in jaxpriv.gate(report).notes)
    older = dataclasses.replace(report, checks=[check for check in report.checks if check.name != "decoys"])
    assert any("ranked no identifiers" in note for note in jaxpriv.gate(older).notes)


def test_decoys_are_scored_once_and_the_text_is_written_only_on_request(models, tmp_path, monkeypatch):
    report = audit(models, MEMBERS, tmp_path)
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(NUMBERS[0][:12].encode(form) in written for form in ("utf-8", "utf-32-le"))
    assert len(list(tmp_path.glob("pieces/*/decoys.npz"))) == 2

    with monkeypatch.context() as patch:
        patch.delattr(JaxScorer, "token_signals")
        assert audit(models, MEMBERS, tmp_path).secrets == report.secrets
    assert audit(models, MEMBERS, tmp_path, show_text=True).secrets[0].text == NUMBERS[0]
