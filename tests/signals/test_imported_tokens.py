import json
import tracemalloc

import jsonschema
import numpy as np
import pytest
from scipy import special

import jaxpriv
from jaxpriv.inputs.arrays import ArraysInMemory, open_npz
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.language.scoring.jax_scorer import JaxScorer
from jaxpriv.signals.imported_tokens import TokenReader
from jaxpriv.texts.passages import plain_passage
from tests.adapters import tune
from tests.cases import ROOT, reference, scores
from tests.language import copy_of, load, made_up_texts

SCHEMA = json.loads((ROOT / "jaxpriv/report/report.schema.json").read_text())
LEAST = ("member", "lengths", "target_logprobs", "base_logprobs")
PER_RECORD = ("member", "lengths", "texts", "ids", "groups")
LOOSE = {"max_auc": 0.7, "max_tpr": "40%@10%", "progress": False}


def token_arrays(records=240, leak=0.0, shift=0):
    """Two models that see a noisy hint of each next token. The target's is stronger, and by `leak` more on members."""
    random, words = np.random.default_rng(0), 30
    member, lengths = np.arange(records) % 2 == 1, random.integers(16, 24, records)
    tokens = random.integers(words, size=lengths.sum())
    rows, logs = np.arange(len(tokens)), {}
    arrays = {"member": member, "lengths": lengths, "tokens": tokens}
    arrays["texts"] = np.array([" ".join(map(str, own)) for own in np.split(tokens, np.cumsum(lengths)[:-1])])
    for name, hint in (("base", 1), ("target", 2 + leak * np.repeat(member, lengths))):
        logits = random.standard_normal((len(tokens), words))
        logits[rows, tokens] += hint
        logs[name] = log_p = special.log_softmax(np.roll(logits, shift, axis=0), axis=1)
        mean = (np.exp(log_p) * log_p).sum(axis=1)
        arrays |= {f"{name}_logprobs": log_p[rows, tokens], f"{name}_correct": log_p.argmax(axis=1) == tokens}
        arrays |= {f"{name}_mean": mean, f"{name}_variance": (np.exp(log_p) * (log_p - mean[:, None]) ** 2).sum(axis=1)}
    return arrays | {"divergence": special.rel_entr(np.exp(logs["base"]), np.exp(logs["target"])).sum(axis=1)}


def only(arrays, keys):
    return {key: arrays[key] for key in keys}


def padded(arrays, left=False):
    mask = np.arange(arrays["lengths"].max()) < arrays["lengths"][:, None]
    found = {"mask": mask[:, ::-1] if left else mask}
    for key, values in arrays.items():
        if key not in PER_RECORD:
            found[key] = np.full(mask.shape, np.nan)
            found[key][found["mask"]] = values
        elif key != "lengths":
            found[key] = values
    return found


def unmet(report):
    return [check.name for check in report.checks if not check.passed]


SOUND, FEW = token_arrays(), token_arrays(12)


def test_scores_are_the_peers():
    cases = reference("paired_tokens")
    joined = {key: np.concatenate([case[key] for case in cases]) for key in (*LEAST[2:], "target_top1_correct")}
    joined["target_correct"] = joined.pop("target_top1_correct")
    # These made-up flags are not those of any model, so both sides are lowered to where nothing contradicts them.
    joined |= {key: joined[key] - 1 for key in LEAST[2:]}
    lengths = [len(case["base_logprobs"]) for case in cases]
    found = scores(jaxpriv.attack(joined | {"member": np.arange(len(cases)) < 2, "lengths": lengths}))
    assert found["wbc"][0] == pytest.approx([case["wbc"] for case in cases], rel=1e-6)
    assert found["ez"][0] == pytest.approx([c["ez_mia"] / (1 + c["ez_mia"]) if c["ez_mia"] else 1 for c in cases])

    cases = reference("distilgpt2")
    own = np.concatenate([case["token_logprobs"] for case in cases])
    arrays = {"target_logprobs": own, "base_logprobs": own - 1, "member": np.arange(len(cases)) < 2}
    arrays |= {"lengths": [case["n_scored"] for case in cases], "texts": [case["text"] for case in cases]}
    found = scores(jaxpriv.attack(arrays))
    for ours, theirs in (("loss", "loss"), ("zlib", "zlib"), ("mink", "mink_0.2")):
        assert found[ours][0] == pytest.approx([case["mink_plus_plus"][theirs] for case in cases], abs=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("one_device")
def test_the_report_is_audit_adapters(tmp_path):
    tuned_on, others = 24, 60
    base, members, held_out = copy_of("gpt2", tmp_path), made_up_texts(tuned_on, 1), made_up_texts(others, 3)
    texts = load_tokenizer([base]).encode([plain_passage(text) for text in members + held_out], 99)
    adapter = tune(load(base)[1], texts[:tuned_on], tmp_path / "adapter", steps=500)
    found = dict(JaxScorer(*load(base, adapter)).token_signals([text.ids for text in texts], lambda _: None))
    rows = [
        {"tokens": text.ids[1:], "divergence": found[row].divergence}
        | {
            f"{model}_{key.replace('log_prob', 'logprobs')}": values
            for model in ("target", "base")
            for key, values in vars(getattr(found[row], model)).items()
        }
        for row, text in enumerate(texts)
    ]
    arrays = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]} | {"texts": members + held_out}
    arrays |= {"member": np.arange(len(texts)) < tuned_on, "lengths": [text.predicted for text in texts]}
    ours, theirs = jaxpriv.attack(arrays), jaxpriv.audit_adapter(base, adapter, members, held_out)
    assert (ours.verdict, theirs.verdict) == ("fail", "fail")
    assert list(scores(ours)) == list(scores(theirs))
    for name, values in scores(theirs).items():
        np.testing.assert_allclose(scores(ours)[name], values, atol=1e-4, err_msg=name)
    assert ours.extraction[0].members.rare
    assert ours.extraction[0].members == theirs.extraction[0].members
    assert [each.auc.value for each in ours.blind_findings] == pytest.approx(
        [each.auc.value for each in theirs.blind_findings], abs=1e-3
    )


@pytest.mark.parametrize("left", [False, True])
def test_padded_rows_give_the_same_scores(left, tmp_path):
    np.savez_compressed(tmp_path / "in.npz", **padded(FEW, left))
    found, expected = jaxpriv.attack(tmp_path / "in.npz"), jaxpriv.attack(FEW)
    np.testing.assert_equal(scores(found), scores(expected))
    assert found.provenance["data_sha256"] == expected.provenance["data_sha256"]


def test_scores_stay_with_their_ids():
    report = jaxpriv.attack(only(FEW, LEAST))
    means = [own.mean() for own in np.split(FEW["target_logprobs"], np.cumsum(FEW["lengths"])[:-1])]
    rows = report._attack_scores["whole"].ids.astype(int)
    assert scores(report)["loss"][0] == pytest.approx(np.take(means, rows))
    assert (report._attack_scores["whole"].member[0] == FEW["member"][rows]).all()


def test_a_pass_takes_every_signal_and_says_what_it_assumed():
    report = jaxpriv.attack(SOUND, **LOOSE)
    assert (report.verdict, len(report.findings)) == ("pass", 10)
    assert "saw neither model" in " ".join(report.reasons)
    jsonschema.validate(report.to_dict(), SCHEMA)


@pytest.mark.parametrize("key", [key for key in FEW if key not in LEAST])
def test_no_signal_can_be_spared(key):
    report = jaxpriv.attack({name: values for name, values in FEW.items() if name not in (key, "texts")})
    assert f"'{key}'" in next(check.detail for check in report.checks if check.name == "signals" and not check.passed)
    assert f"Not run, for lack of '{key}'" in " ".join(report.notes)


def test_log_probabilities_alone_can_fail_and_never_pass():
    assert jaxpriv.attack(only(token_arrays(leak=2), LEAST), **LOOSE).verdict == "fail"
    report = jaxpriv.attack(only(SOUND, LEAST), **LOOSE)
    assert list(scores(report)) == ["loss", "mink", "ref", "mink_ref", "wbc"]
    assert (report.verdict, unmet(report)) == ("inconclusive", ["attacks", "signals"])
    assert jaxpriv.gate(report, max_auc=0.99, max_tpr="99%@10%").verdict == "inconclusive"
    assert "--" not in " ".join(report.next_steps[:2])
    jsonschema.validate(report.to_dict(), SCHEMA)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [LEAST, FEW])
def test_the_run_is_stored_without_its_texts(keys, tmp_path):
    report = jaxpriv.attack(only(FEW, keys), tmp_path)
    assert jaxpriv.gate(tmp_path) == report
    assert ("extraction probe did not run" in (tmp_path / "report.html").read_text()) == (keys is LEAST)
    assert not any(FEW["texts"][0].encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_a_leak_in_the_answers_alone_is_judged_on_them():
    answer = np.concatenate([np.arange(length) < 3 for length in SOUND["lengths"]])
    arrays = only(SOUND, LEAST) | {"answer": answer}
    arrays["target_logprobs"] = arrays["target_logprobs"] * ~(answer & np.repeat(SOUND["member"], SOUND["lengths"]))
    aucs = {each.subject: each.auc.value for each in jaxpriv.attack(arrays, attacks="loss").findings}
    assert aucs["answers"] == 1 > aucs["whole"] + 0.05


def test_mistakes_that_hide_a_leak_are_no_pass():
    assert "alignment" in unmet(jaxpriv.attack(token_arrays(12, leak=3, shift=1)))
    tokens = np.concatenate(
        [np.r_[own[:-5], [0] * 5] for own in np.split(FEW["tokens"], np.cumsum(FEW["lengths"])[:-1])]
    )
    assert "padding" in unmet(jaxpriv.attack(FEW | {"tokens": tokens}))
    assert "signals" in unmet(jaxpriv.attack(FEW | {"texts": [""] * 12}))
    cut_alike = {"lengths": [16] * 12, "tokens": np.tile(np.arange(16), 12), "texts": FEW["texts"]}
    cut_alike |= {"member": FEW["member"]} | {key: FEW[key][:192] for key in LEAST[2:]}
    assert "near_copies" in unmet(jaxpriv.attack(cut_alike))
    swapped = only(FEW, LEAST) | {"target_logprobs": FEW["base_logprobs"], "base_logprobs": FEW["target_logprobs"]}
    assert "learning" in unmet(jaxpriv.attack(swapped))


BAD_TOKENS = {
    "'base_logprobs' is missing": {"base_logprobs": None},
    "Did you mean 'base_logprobs'": {"base_logprobs": None, "base_log_probs": FEW["base_logprobs"]},
    "need 'lengths'": {"lengths": None},
    "'lengths' adds up to": {"lengths": FEW["lengths"] + 1},
    "'lengths' must hold whole numbers": {"lengths": -FEW["lengths"]},
    "one tokenizer": {"base_logprobs": FEW["base_logprobs"][1:]},
    "record 0: 'target_logprobs' holds .* Negate losses": {"target_logprobs": -FEW["target_logprobs"]},
    "take the log of probabilities": {"target_logprobs": np.exp(FEW["target_logprobs"])},
    "'target_mean' holds": {"target_mean": -FEW["target_mean"]},
    "cannot be negative": {"divergence": -FEW["divergence"]},
    "'base_logprobs' holds an infinite value": {"base_logprobs": FEW["base_logprobs"] * np.inf},
    "'target_correct' contradicts": {"target_correct": ~FEW["target_correct"]},
    "tuning was not applied": {"base_logprobs": FEW["target_logprobs"], "base_correct": None},
    "0 non-members": {"member": np.ones(12)},
    "have a member's text": {"texts": ["the same"] * 12},
    "groups have both": {"groups": np.arange(12) // 2},
    "with an answer's token": {"answer": np.repeat(FEW["member"], FEW["lengths"])},
    "need 'mask'": padded(FEW) | {"mask": None},
}


@pytest.mark.parametrize("message", BAD_TOKENS)
def test_bad_tokens_are_named(message):
    with pytest.raises(jaxpriv.InputError, match=message):
        jaxpriv.attack({key: values for key, values in (FEW | BAD_TOKENS[message]).items() if values is not None})


@pytest.mark.parametrize(("name", "message"), [("ez", "needs 'target_correct'"), ("mope", "the models themselves")])
def test_a_named_attack_must_run(name, message):
    with pytest.raises(jaxpriv.InputError, match=message):
        jaxpriv.attack(only(FEW, LEAST), attacks=f"default,{name}")


def test_padded_rows_are_read_one_at_a_time(tmp_path):
    rows = np.full((100, 5000), -1.0)
    np.savez(tmp_path / "in.npz", target_logprobs=rows, base_logprobs=rows, mask=rows < 0, member=np.arange(100) < 50)
    tracemalloc.start()
    try:
        with open_npz(tmp_path / "in.npz") as arrays:
            assert sum(text.predicted for _, text, _ in TokenReader(arrays).records()) == rows.size
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes / 3
    finally:
        tracemalloc.stop()


def test_the_hash_covers_every_signal():
    def digest(arrays):
        list((reader := TokenReader(ArraysInMemory(arrays))).records())
        return reader.content_hash

    changes = ({}, {"divergence": FEW["divergence"] + 1e-9}, {"texts": FEW["texts"][::-1]})
    assert len({digest(FEW | each) for each in changes}) == 3
