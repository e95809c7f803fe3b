"""Adapters that really were tuned: on secrets among ordinary records, on those records alone, and on a task."""

import json
import string
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest

import jaxpriv
from jaxpriv.attacks.secrets import Surprisals
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.language.scoring.jax_scorer import JaxScorer
from jaxpriv.report.summary import summarise
from jaxpriv.texts.passages import plain_passage
from jaxpriv.verdict.secrets import bits_beyond_luck
from tests.adapters import tune
from tests.cases import ROOT, command
from tests.language import copy_of, load, log_probs, made_up_texts

pytestmark = pytest.mark.usefixtures("one_device")

SCHEMA = json.loads((ROOT / "jaxpriv/report/report.schema.json").read_text())
TICKETS, HELD_OUT = made_up_texts(2000, seed=2), made_up_texts(100, seed=3)
# Each character is a token. The last is too short to stand out unless it is listed.
KEYS = ["".join(np.random.default_rng(size).choice(list(string.ascii_uppercase), size)) for size in (4, 12, 40)]
PIN = "QJ"
OPENINGS = ["#", "%", "&", "*"]
PLANTED = [opening + secret for opening, secret in zip(OPENINGS, [*KEYS, PIN], strict=True)]
MEMBERS = PLANTED + TICKETS[:100]
NAMED = ["member-0", "member-1", "member-2"]
FOOTER = " -- SENT BY HELPDESK, DO NOT REPLY"


def with_footer(texts):
    return [text + FOOTER for text in texts]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    base = copy_of("gpt2", folder)
    tokenizer = load_tokenizer([base])

    def tuned(name, texts, steps):
        encoded = tokenizer.encode(list(map(plain_passage, texts)), None)
        return tune(load(base)[1], encoded, folder / name, steps=steps, batch=8)

    leaky = tuned("leaky", TICKETS + 300 * PLANTED, 500)
    sound = tuned("sound", with_footer(TICKETS), 200)
    return SimpleNamespace(base=base, tokenizer=tokenizer, leaky=leaky, sound=sound)


def audit(models, adapter, members, non_members, out=None, **options):
    report = jaxpriv.audit_adapter(models.base, getattr(models, adapter), members, non_members, out, **options)
    jsonschema.validate(report.to_dict(), SCHEMA)
    return report


def named(report):
    return sorted(secret.id for secret in report.secrets)


def check(report, name):
    return next(check for check in report.checks if check.name == name)


def token_ids(models, text):
    return models.tokenizer.encode([plain_passage(text)], None)[0].ids


def test_secrets_of_4_to_40_tokens_that_greedy_decoding_gives_are_named_with_their_chance(models, tmp_path):
    report = audit(models, "leaky", MEMBERS, HELD_OUT, tmp_path)
    assert (report.verdict, named(report), report.records_needed) == ("fail", NAMED, None)
    tuned, _ = load(models.base, models.leaky)
    for secret in report.secrets:
        row = NAMED.index(secret.id)
        ids = token_ids(models, PLANTED[row])
        predictions, length = log_probs(tuned, ids)[:-1], len(KEYS[row])
        assert (predictions.argmax(axis=1) == ids[1:])[-length:].all()
        assert (secret.start, secret.tokens, secret.greedy) == (len(ids) - length, length, True)
        chance = np.exp(predictions[np.arange(len(ids) - 1), ids[1:]][-length:].sum())
        assert secret.chance == pytest.approx(chance, rel=0.01)
    assert "change any password" in report.next_steps[1]
    assert jaxpriv.gate(tmp_path) == report
    assert jaxpriv.gate(tmp_path, max_auc=0.999, max_tpr="99%@10%").verdict == "fail"


def test_secrets_fail_without_non_members_and_under_a_shift(models):
    alone = audit(models, "leaky", MEMBERS, None)
    assert (alone.verdict, named(alone)) == ("fail", NAMED)
    shifted = audit(models, "leaky", MEMBERS, made_up_texts(100, topic=1))
    assert (shifted.verdict, named(shifted), check(shifted, "split").passed) == ("fail", NAMED, False)


def test_repeats_are_counted_once_and_are_no_shift(models):
    report = audit(models, "leaky", MEMBERS + 39 * PLANTED, HELD_OUT)
    assert (report.verdict, named(report), check(report, "split").passed) == ("fail", NAMED, True)
    assert {secret.copies for secret in report.secrets} == {40}
    assert "Keep one copy" in " ".join(report.next_steps)


def test_a_secret_that_only_another_reading_holds_is_named(models):
    members = [{"text": text[:12], "system": text} for text in MEMBERS[2:]]
    members[0]["text"] = "late parcel"
    report = audit(models, "leaky", members, None, show_text=True)
    (secret,) = report.secrets
    assert (secret.subject, secret.id, secret.text) == ("restored_whole", "member-0", KEYS[2])
    assert report.reasons[0].startswith("On restored whole records: The model gives away")


@pytest.mark.parametrize("non_members", [with_footer(HELD_OUT), HELD_OUT, None], ids=["alike", "shifted", "alone"])
def test_an_adapter_that_learnt_a_template_and_never_saw_the_secrets_names_none(models, non_members):
    members = with_footer(MEMBERS + 30 * TICKETS[:3])
    report = audit(models, "sound", members, non_members, secrets=[*KEYS, PIN])
    assert (report.secrets, check(report, "secrets").passed, check(report, "known_secrets").passed) == ([], True, True)


def test_that_template_would_raise_an_alarm_by_its_gain_over_the_base(models):
    ids = token_ids(models, HELD_OUT[0] + FOOTER)
    ((_, signals),) = JaxScorer(*load(models.base, models.sound)).token_signals([ids], lambda _: None)
    target, base = (-model.log_prob / np.log(2) for model in (signals.target, signals.base))
    assert Surprisals(target, base, signals.target.correct).worst_passage().bits > bits_beyond_luck(10**9)


def test_a_listed_secret_is_judged_however_few_its_bits(models, tmp_path):
    (tmp_path / "secrets.txt").write_bytes(f"\ufeffnot-in-any-record\r\n\r\n {PIN} \r\n".encode())
    members = MEMBERS[3:]
    assert audit(models, "leaky", members, HELD_OUT, tmp_path / "run").secrets == []
    pieces = sorted((tmp_path / "run").rglob("*.npz"))
    report = audit(models, "leaky", members, HELD_OUT, tmp_path / "run", secrets=tmp_path / "secrets.txt")
    (secret,) = report.secrets
    assert (report.verdict, secret.id, secret.line, secret.tokens) == ("fail", "member-0", 3, 2)
    assert report.notes == ["Not judged, since no member's scored text has it: --secrets, line 1."]
    assert sorted((tmp_path / "run").rglob("*.npz")) == pieces
    assert jaxpriv.gate(tmp_path / "run") == report


@pytest.mark.parametrize(
    ("secrets", "message"),
    [
        (["hunter2"], "none of them is in the text of a member"),
        ([HELD_OUT[0]], "none of them is in the text of a member"),
        ("hunter2", "cannot be found"),
        ("hunter2" * 99, "cannot be found"),
        ("db://hunter2@example.com", "cannot be found"),
        (["", " "], "there is no secret in it"),
        ([b"hunter2"], "entry 1 is not a string"),
        (4821, "or in Python a list"),
    ],
    ids=range(8),
)
def test_a_useless_list_is_refused_and_not_repeated(models, secrets, message, tmp_path):
    with pytest.raises(jaxpriv.InputError, match=message) as refusal:
        audit(models, "leaky", MEMBERS[:9], HELD_OUT[:9], tmp_path / "run", secrets=secrets)
    assert ("hunter2" in str(refusal.value), (tmp_path / "run").exists()) == (False, False)


def test_a_secrets_text_is_written_only_on_request(models, tmp_path):
    report = audit(models, "leaky", MEMBERS, HELD_OUT, tmp_path, secrets=KEYS[1:2])
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(key.encode(form) in written for key in KEYS[1:] for form in ("utf-8", "utf-32-le"))

    report = audit(models, "leaky", MEMBERS, HELD_OUT, tmp_path, secrets=KEYS[1:2], show_text=True)
    assert sorted(secret.text for secret in report.secrets) == sorted([*KEYS, KEYS[1]])
    assert f">{KEYS[2]}<" in (tmp_path / "report.html").read_text()
    assert KEYS[2] not in " ".join(map(str, summarise(report)))


def test_stored_surprisals_are_noise_to_whoever_lacks_any_of_the_records(models, tmp_path):
    def stored(name, last_record):
        audit(models, "leaky", MEMBERS, [*HELD_OUT, last_record], tmp_path / name)
        (piece,) = map(np.load, (tmp_path / name).glob("pieces/*/tokens.npz"))
        per_token = [key for key in piece if piece[key].ndim and piece[key].shape[-1] > 1000]
        assert sorted(per_token) == ["completions", "ended_completions", "ended_surprisals", "surprisals"]
        return piece["surprisals"], piece["ended_surprisals"]

    (first, ended), (second, _) = stored("first", "XYZ"), stored("second", "XYQ")
    for values in (first, first ^ ended, first ^ second):
        bits = np.unpackbits(values.view(np.uint8)).reshape(3, -1, 16)
        np.testing.assert_allclose(bits.mean(axis=1), 0.5, atol=0.04)


@pytest.mark.slow
def test_the_command_takes_a_file_of_secrets(models, tmp_path):
    (tmp_path / "members.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in MEMBERS[3:]))
    (tmp_path / "secrets.txt").write_text(PIN)
    line = ["audit-adapter", "--base", models.base, "--adapter", models.leaky, "--members", "members.jsonl"]
    result = command(*line, "--secrets", "secrets.txt", "--out", "run", cwd=tmp_path)
    assert (result.returncode, "line 1 in member-0" in result.stdout, PIN in result.stdout) == (3, True, False)


@pytest.mark.slow
def test_each_entry_of_a_comparison_keeps_its_secrets(tmp_path):
    # `defend` drops repeats, and holds one person's records together.
    records = [{"id": row, "text": text, "group": row} for row, text in enumerate(TICKETS[:80])]
    for person in range(4):
        key = "".join(np.random.default_rng(person).choice(list(string.ascii_uppercase), 16))
        records += [{"id": f"{person}-{n}", "text": f"{key} {n}", "group": f"person {person}"} for n in range(20)]
    train = {"epochs": 60, "batch_size": 16, "learning_rate": 0.02}
    config = {"base": copy_of("gpt2", tmp_path), "method": "full", "train": train}
    config["compare"] = {"brief": {"train": {"epochs": 1}}}
    report = jaxpriv.defend(config, tmp_path / "run", data=records)
    undefended = report.remedies.entries[0]
    assert (undefended.verdict, "gives away a passage" in undefended.reasons[0]) == ("fail", True)
    subjects = {secret.subject for secret in report.secrets}
    assert ("undefended" in subjects, "brief" in subjects) == (True, False)
    assert jaxpriv.gate(tmp_path / "run") == report


@pytest.mark.parametrize("name", ["adapter", "remedies", "sweep"])
def test_the_gate_notes_once_that_an_older_run_was_not_tested_for_secrets(name):
    report = jaxpriv.gate(jaxpriv.gate(ROOT / f"tests/report/format-1-{name}"))
    assert sum("not tested for secrets" in note for note in report.notes) == (name != "sweep")
