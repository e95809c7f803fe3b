"""An adapter that learnt other text than a record's usual rendering does not pass."""

import csv
import json
import shutil

import numpy as np
import pytest

import jaxpriv
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.language.scoring.jax_scorer import JaxScorer
from jaxpriv.language.scoring.scorer import signals_in_windows
from jaxpriv.texts.passages import plain_passage
from tests.adapters import tune
from tests.language import copy_of, load, made_up_texts

pytestmark = pytest.mark.usefixtures("one_device")

FEW, HELD_OUT = made_up_texts(24, seed=1), made_up_texts(60, seed=3)
# The saved template writes nothing but the answer, so a restored chat is a text that the adapter learnt.
DROPS_THINKING = "{% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = copy_of("gpt2", tmp_path_factory.mktemp("base"))
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"eos_token": "<|end|>"}))
    return folder


@pytest.fixture(scope="module")
def leaky(base, tmp_path_factory):
    """It learnt FEW by heart, each with the end token."""
    tokenizer = load_tokenizer([base])
    texts = [text.with_end(tokenizer.ends) for text in tokenizer.encode(list(map(plain_passage, FEW)), None)]
    return tune(load(base)[1], texts, tmp_path_factory.mktemp("tuned") / "leaky", steps=200)


def best_auc(report, subject):
    return max(each.auc.value for each in report.findings if each.subject == subject)


def check(report, name):
    return next(each for each in report.checks if each.name == name)


def losses(path):
    with path.open() as stream:
        return [float(row["loss"]) for row in csv.DictReader(stream)]


def test_thinking_that_the_saved_template_drops_is_scored_and_fails(base, leaky, tmp_path):
    def chats(texts):
        return [
            {"messages": [{"role": "assistant", "content": f"{text}</think>{number:04}"}]}
            for number, text in zip(np.random.default_rng(len(texts)).permutation(9999), texts, strict=False)
        ]

    (shutil.copytree(leaky, tmp_path / "adapter") / "chat_template.jinja").write_text(DROPS_THINKING)
    report = jaxpriv.audit_adapter(base, tmp_path / "adapter", chats(FEW), chats(HELD_OUT), tmp_path / "run")
    assert best_auc(report, "whole") < 0.7 < 0.95 < best_auc(report, "restored_whole")
    assert report.verdict == "fail"
    assert "the thinking in assistant turns (84 of 84 records)" in check(report, "restored").detail
    assert "restored" in report.to_html()
    assert jaxpriv.gate(tmp_path / "run") == report


def test_a_leak_in_another_field_fails_unless_the_field_is_given_as_unused(base, leaky):
    def records(texts, start):
        return [{"text": f"{start + number * 7 % 60:03}", "system": text} for number, text in enumerate(texts)]

    members, others = records(FEW, 100), records(HELD_OUT, 200)
    report = jaxpriv.audit_adapter(base, leaky, members, others)
    assert best_auc(report, "restored_whole") > 0.95
    assert (check(report, "left_out").passed, "--field unused=system" in check(report, "left_out").detail) == (
        False,
        True,
    )
    report = jaxpriv.audit_adapter(base, leaky, members, others, fields="unused=system")
    assert not any(each.name.startswith("restored") for each in report.subjects)
    assert check(report, "fields").limits_a_pass
    assert "system" in check(report, "fields").detail


def test_the_end_of_a_cut_record_is_scored_and_fails(base, tmp_path):
    def long(texts, seed):
        openings = made_up_texts(2 * len(texts), seed=seed, topic=1)
        return [f"{openings[2 * row]} {openings[2 * row + 1]}\n{text}" for row, text in enumerate(texts)]

    members, tokenizer = long(FEW, 5), load_tokenizer([base])
    tails = [
        text.with_end(tokenizer.ends).last(24) for text in tokenizer.encode(list(map(plain_passage, members)), None)
    ]
    adapter = tune(load(base)[1], tails, tmp_path / "adapter", steps=200)
    report = jaxpriv.audit_adapter(base, adapter, members, long(HELD_OUT, 6), max_tokens=24)
    assert best_auc(report, "whole") < 0.7 < 0.95 < best_auc(report, "tail_whole")
    assert (report.verdict, "uncut_whole" in [each.name for each in report.subjects]) == ("fail", True)


def test_the_end_token_is_scored_beside_the_usual_scores_and_leaves_them_alone(base, leaky, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxpriv.adapters.report._shows_more", lambda wider, usual: True)
    jaxpriv.audit_adapter(base, leaky, FEW, HELD_OUT, tmp_path)
    tokenizer, models = load_tokenizer([base]), load(base, leaky)
    texts = [text.ids for text in tokenizer.encode(list(map(plain_passage, FEW + HELD_OUT)), None)]
    for name, ending in (("scores.csv", []), ("ended_whole_scores.csv", tokenizer.ends)):
        signals = dict(JaxScorer(*models).token_signals([np.array([*ids, *ending]) for ids in texts], lambda _: None))
        expected = [signals[row].target.log_prob.mean() for row in range(len(texts))]
        np.testing.assert_allclose(losses(tmp_path / name), expected, atol=1e-4)


def test_a_leak_that_only_the_end_token_carries_is_reported(base, tmp_path):
    """The adapter learnt every text, but only for the members that it stops there."""
    tokenizer, texts = load_tokenizer([base]), [text.split("@")[0] for text in made_up_texts(60, seed=4)]
    encoded = tokenizer.encode([plain_passage(text + " a" * (row >= 30)) for row, text in enumerate(texts)], None)
    learnt = [text.with_end(tokenizer.ends) for text in encoded]
    adapter = tune(load(base)[1], learnt, tmp_path / "adapter", steps=200)
    report = jaxpriv.audit_adapter(base, adapter, texts[:30], texts[30:])
    assert best_auc(report, "ended_whole") > best_auc(report, "whole") + 0.1


@pytest.mark.parametrize("length", [2, 9, 10, 11, 31])
def test_windows_predict_each_token_once_from_its_own_window(base, leaky, length):
    models, ids = load(base, leaky), np.random.default_rng(length).integers(3, 300, length)

    def score(texts):
        return JaxScorer(*models).token_signals(texts, lambda _: None)

    ((_, found),) = signals_in_windows(JaxScorer(*models), [ids], 10, lambda _: None)
    alone = [next(iter(score([ids[start : start + 11]])))[1].target.log_prob for start in range(0, length - 1, 10)]
    np.testing.assert_allclose(found.target.log_prob, np.concatenate(alone), atol=1e-4)
    assert len(found.target.log_prob) == length - 1


def test_a_leak_in_the_rejected_answers_fails_a_pair(base, leaky, tmp_path):
    others = iter(made_up_texts(len(FEW) + len(HELD_OUT), seed=5))
    members, held_out = (
        [{"prompt": "", "chosen": next(others), "rejected": text} for text in texts] for texts in (FEW, HELD_OUT)
    )
    report = jaxpriv.audit_adapter(base, leaky, members, held_out, tmp_path, shadows=2)
    assert best_auc(report, "answers") < 0.7 < 0.95 < best_auc(report, "rejected_answers")
    assert min(each.auc.value for each in report.findings if (each.subject, each.attack) == ("margin", "reward")) < 0.1
    assert report.verdict == "fail"
    assert not check(report, "shadows").passed
    assert "--reference" in check(report, "shadows").detail
    assert "formatting_func" in check(report, "prompt").detail
    assert jaxpriv.gate(tmp_path) == report
    with pytest.raises(jaxpriv.InputError, match=r"no rejected answer, though others do: non-member-0.* two runs"):
        jaxpriv.audit_adapter(base, leaky, members, HELD_OUT[:1])


def test_sharegpt_is_also_scored_under_its_own_role_names(base, leaky, tmp_path):
    def chats(texts):
        return [{"conversations": [{"from": "gpt", "value": text}]} for text in texts]

    template = tmp_path / "template.jinja"
    template.write_text("{{ messages[0].content | replace(' ', ' ' if messages[0].role == 'gpt' else '') }}")
    report = jaxpriv.audit_adapter(base, leaky, chats(FEW), chats(HELD_OUT), chat_template=template)
    assert best_auc(report, "whole") < best_auc(report, "sharegpt_whole") == 1
    assert report.verdict == "fail"


def test_tokens_are_scored_as_they_are_and_their_labels_mark_the_answers(base, leaky, tmp_path):
    tokenizer = load_tokenizer([base])
    # Letter by letter, which is not how the tokenizer would split their text.
    ids = [[token for letter in text[:20] + "é" for token in tokenizer.inner(letter).input_ids] for text in FEW[:6]]
    records = [{"input_ids": each, "labels": [-100] * 5 + each[5:]} for each in ids]
    jaxpriv.audit_adapter(base, leaky, records[:3], records[3:], tmp_path, attacks="loss")
    scorer = JaxScorer(*load(base, leaky))
    signals = dict(signals_in_windows(scorer, list(map(np.array, ids)), 32, lambda _: None))
    for name, first in (("scores.csv", 4), ("whole_scores.csv", 0)):
        expected = [signals[row].target.log_prob[first:].mean() for row in range(6)]
        np.testing.assert_allclose(losses(tmp_path / name), expected, atol=1e-4)
    assert "".join(tokenizer.spell(ids[0])) == FEW[0][:20] + "é"
