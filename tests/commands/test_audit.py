import os

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx

import jaxpriv
from jaxpriv.attacks.catalog import CLASSIFIER_ATTACKS
from tests import user_code
from tests.cases import ROOT, blobs, finding, public_data, small_config

LOSS_ONLY = {"shadows": {"count": 2}, "attacks": {"names": ["loss"]}}


def test_every_attack_finds_an_overfitted_model_and_canaries_stand_apart(tmp_path):
    config = small_config(canaries={"count": 30}, attacks={"names": "all"})
    report = jaxpriv.audit(config, tmp_path, data=blobs(400))
    assert (report.verdict, report.subjects[0].scope) == ("fail", "recipe")
    assert [each.attack for each in report.findings if each.auc.value > 0.52] == list(CLASSIFIER_ATTACKS)
    ordinary, canaries = report.findings[0], report.canary_findings[0]
    assert [each.members + each.non_members for each in (ordinary, canaries)] == [330, 30]
    assert canaries.auc.value > ordinary.auc.value
    assert len((tmp_path / "canary_scores.csv").read_text().splitlines()) == 31
    assert jaxpriv.gate(tmp_path) == report

    jaxpriv.audit(small_config(**LOSS_ONLY), tmp_path, data=blobs())
    assert not (tmp_path / "canary_scores.csv").exists()


def test_an_untrained_model_leaks_nothing_and_does_not_pass():
    report = jaxpriv.audit(small_config(train={"epochs": 0}, attacks={"names": "all"}), data=blobs(3000))
    assert [each.auc.value for each in report.findings] == pytest.approx([0.5] * len(CLASSIFIER_ATTACKS), abs=0.03)
    assert report.verdict == "inconclusive"


def test_a_model_that_generalises_passes():
    config = small_config(model={"name": "mlp", "hidden": []}, train={"epochs": 3, "learning_rate": 0.02})
    assert jaxpriv.audit(config, data=blobs(3000)).verdict == "pass"


def test_copies_that_hide_a_leak_do_not_pass():
    data = tuple(np.repeat(column, 15, axis=0) for column in blobs(200))
    report = jaxpriv.audit(small_config(), data=data)
    assert report.verdict == "inconclusive"
    assert "exact copy" in " ".join(report.reasons)
    assert (
        jaxpriv.audit(small_config(), data={"x": data[0], "y": data[1], "groups": np.arange(3000) // 15}).verdict
        == "fail"
    )


@pytest.mark.parametrize(
    "model",
    [
        {"name": "cnn", "channels": [8], "hidden": 16},
        pytest.param({"name": "resnet18", "width": 4}, marks=pytest.mark.slow),
        {"name": "vit", "width": 16, "depth": 1, "heads": 2},
    ],
    ids=lambda model: model["name"],
)
def test_image_models_learn_under_augmentation(model):
    x, y = blobs(120, (8, 8, 3))
    train = {"epochs": 15, "batch_size": 20, "learning_rate": 0.01, "augment": ["crop", "mirror"], "crop_padding": 1}
    config = {"model": model, "train": train, "shadows": {"count": 2}, "attacks": {"queries": 3}}
    report = jaxpriv.audit(config, data=(x + np.eye(3)[y][:, None, None], y))
    assert report.subjects[0].utility["test_accuracy"] > 0.8
    assert [each.attack for each in report.findings] == ["loss", "entropy", "modified_entropy", "gradnorm"]
    assert report.provenance["queries"] == 3


@pytest.mark.parametrize(
    "model", [user_code.Linen(3), user_code.Nnx, user_code.Nnx(3, nnx.Rngs(0))], ids=["linen", "nnx", "built"]
)
def test_the_users_own_parts_are_used(model):
    parts = {"optimizer": user_code.optimizer, "loss": user_code.loss, "augment": user_code.augment}
    report = jaxpriv.audit({"shadows": {"count": 4}, "train": {"epochs": 40}}, data=blobs(), model=model, **parts)
    assert report.subjects[0].utility["train_accuracy"] > 0.9
    assert finding(report, "gradnorm").auc.value > 0.55
    assert report.provenance["queries"] == 2
    assert any(check.name == "start" and not check.passed for check in report.checks) == isinstance(model, nnx.Module)


def test_a_binary_model_may_give_one_logit():
    report = jaxpriv.audit(small_config(**LOSS_ONLY), data=blobs(classes=2), model=nn.Dense(1))
    assert report.subjects[0].utility["test_accuracy"] > 0.65


def test_a_whole_training_function_is_run_for_every_model_and_never_reused(tmp_path):
    sizes = []

    def least_squares(key, x, y):
        sizes.append(len(y))
        return {"kernel": np.linalg.lstsq(x, jax.nn.one_hot(y, 3))[0], "bias": np.zeros(3)}

    for _ in range(2):
        report = jaxpriv.audit(LOSS_ONLY, tmp_path, data=blobs(), model=nn.Dense(3), recipe=least_squares)
    assert sizes == [108] * 4
    assert report.subjects[0].utility["test_accuracy"] > 0.5


def test_records_that_a_training_function_compiles_in_are_not_cached():
    def recipe(key, x, y):
        def closes_over_records(y):
            return {"kernel": x.T @ jax.nn.one_hot(y, 3) / len(y), "bias": np.zeros(3)}

        return jax.jit(closes_over_records)(y)

    jaxpriv.audit(LOSS_ONLY, data=blobs(), model=nn.Dense(3), recipe=recipe)
    kept = os.listdir(os.environ["JAX_COMPILATION_CACHE_DIR"])
    assert kept
    assert not [name for name in kept if "closes_over_records" in name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"optimizer": optax.sgd(0.1)}, "learning_rate has no effect"),
        ({"optimizer": optax.adam, "overrides": {"train": {}}}, "Call it"),
        ({"loss": lambda outputs: 0}, "training step failed"),
        ({"augment": lambda key, x: x[:, :3]}, "must keep it"),
        ({"overrides": {"train.augment": ["mirror"]}}, "needs images"),
        ({"overrides": {"attacks.queries": 2}}, "only 1 views"),
        ({"overrides": {"attacks.names": ["lira"]}}, "no attack 'lira'"),
        ({"overrides": {"shadows.count": 0}}, "no model to audit"),
        ({"overrides": {"model": {"factory": "absent:build"}}}, "cannot import 'absent:build'"),
        ({"members": [1, 2]}, "needs both"),
    ],
)
def test_bad_input_is_found_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises(jaxpriv.InputError, match=message):
        jaxpriv.audit(small_config(), tmp_path / "run", data=blobs(), **arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.optimised
@pytest.mark.slow
def test_lira_is_far_above_the_loss_attack_on_location30():
    source = public_data("tabular/location30.npz")
    report = jaxpriv.audit(ROOT / "configs/location30.yaml", overrides={"data.source": source})
    assert finding(report, "lira_online").tpr[0].low > 10 * finding(report, "loss").tpr[0].high
