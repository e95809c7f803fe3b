import json
import shutil
import tracemalloc

import numpy as np
import pytest
from scipy import special
from sklearn.metrics import roc_auc_score

import jaxpriv
from jaxpriv.attacks import lira
from jaxpriv.attacks.settings import AttackSettings
from jaxpriv.inputs.arrays import ArraysInMemory
from jaxpriv.signals.experiments import models_in_experiments
from jaxpriv.signals.imported import import_signals
from jaxpriv.signals.model_files import models_in_files
from jaxpriv.signals.one_file import models_in_arrays
from jaxpriv.storage import as_path, copy_file, list_files
from tests.cases import command, outputs, scores
from tests.pods.test_bucket import bucket  # noqa: F401

ARRAYS = outputs(records=60, shadows=4, leak=1, population=0.1)


def signals(models):
    return import_signals(models, lambda _: None).signals


def model_files(arrays=ARRAYS, seed=0):
    """Each with its rows in an order of its own."""
    random, count = np.random.default_rng(seed), len(arrays["labels"])
    files = {"target": {"logits": arrays["target_logits"], "member": arrays["member"]}}
    files["target"] |= {key: arrays[key] for key in ("labels", "population") if key in arrays}
    for number, (logits, member) in enumerate(zip(arrays["shadow_logits"], arrays["shadow_member"], strict=True)):
        files[f"shadow-{number}"] = {"logits": logits, "member": member, "labels": arrays["labels"]}
    orders = {name: random.permutation(count) for name in files}
    return {
        name: {"ids": orders[name]} | {key: values[orders[name]] for key, values in own.items()}
        for name, own in files.items()
    }


def save(files, folder):
    folder.mkdir(exist_ok=True)
    for name, arrays in files.items():
        np.savez(folder / f"{name}.npz", **{key: values for key, values in arrays.items() if values is not None})
    return folder


def test_a_folder_in_any_order_gives_the_single_files_report(tmp_path):
    files = model_files()
    files["shadow-1"]["ids"] = files["shadow-1"]["ids"].astype(str)
    assert jaxpriv.attack(save(files, tmp_path / "mes sorties é")) == jaxpriv.attack(ARRAYS)


def test_a_plan_and_other_files_may_lie_beside_the_models(tmp_path):
    files = model_files()
    own = files["shadow-2"]
    own["probs"] = special.softmax(own.pop("logits"), axis=-1)
    save(files | {"data": {"x": np.eye(2)}}, tmp_path)
    (tmp_path / "._shadow-0.npz").write_bytes(b"left by a Mac")
    jaxpriv.plan(60, 6, tmp_path / "plan.npz", population=0.1)
    models = models_in_files(tmp_path)
    assert "plans 6 shadow models, and the folder holds 4" in models.notes[0]
    assert "data.npz" in models.notes[1]
    expected = signals(models_in_arrays(ArraysInMemory(ARRAYS)))
    np.testing.assert_allclose(signals(models).values["scaled_logit"], expected.values["scaled_logit"], atol=1e-9)


def edit(name, **changes):
    def change(files):
        files[name] |= {key: how(files[name].get(key)) for key, how in changes.items()}

    return change


def cut(files):
    kept = files["shadow-1"]["ids"] != 7
    files["shadow-1"] = {key: values[kept] for key, values in files["shadow-1"].items()}


def unmarked_population(files):
    del files["target"]["population"]
    files["plan"] = jaxpriv.plan(60, 4, population=0.1) | {"format_version": 1}


BAD_FILES = {
    r"shadow-1.npz: it lacks 1 of the target's ids \(7\)\. ": cut,
    r"ids \(0\) and has 1 ids that the target lacks \(60\)": edit("shadow-1", ids=lambda i: i + 1),
    "shadow-1.npz: the id '3' occurs 2 times": edit("shadow-1", ids=lambda i: np.where(i == 4, 3, i)),
    "target.npz: the id '3' occurs 2 times": edit("target", ids=lambda i: np.where(i == 4, 3, i)),
    r"shadow-2.npz: .*\[60, 3\], but .* \[60, 4\]": edit("shadow-2", logits=lambda z: z[:, :3]),
    "shadow-3.npz: 'logits' holds NaN": edit("shadow-3", logits=lambda z: z * np.nan),
    "shadow-0.npz: only one of": edit("shadow-0", ids=lambda _: None),
    "shadow-0.npz: 'member' is missing": edit("shadow-0", member=lambda _: None),
    "shadow-0.npz: 'logits' is missing": edit("shadow-0", logits=lambda _: None),
    "its 'labels' and the target's differ": edit("shadow-0", ids=np.sort),
    "its 'population' and the target's differ": edit("shadow-0", population=lambda _: np.zeros(60)),
    "its classes are 0, 1, 3, 2": edit("shadow-0", class_names=lambda _: [0, 1, 3, 2]),
    "target.npz has none": edit("shadow-0", groups=lambda _: np.arange(60)),
    "'format_version' is not 1": edit("target", format_version=lambda _: 2),
    "no target.npz among shadow-0.npz": lambda files: files.pop("target"),
    "Give this file itself": lambda files: files.update(target=ARRAYS),
    "holds no outputs": dict.clear,
    "plan.npz: it holds records out": unmarked_population,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files_are_named_and_nothing_is_written(message, tmp_path):
    BAD_FILES[message](files := model_files())
    with pytest.raises(jaxpriv.InputError, match=message):
        jaxpriv.attack(save(files, tmp_path / "in"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def balanced(models=4, records=60, leak=1.0, classes=3):
    """As the script draws its tables: each record is in half of the models, which form no pairs."""
    random = np.random.default_rng(0)
    keep = random.permuted(np.tile(np.arange(models)[:, None] % 2 == 0, records), axis=0)
    labels, logits = random.integers(classes, size=records), random.standard_normal((models, records, 2, classes))
    logits[:, np.arange(records), :, labels] += (random.normal(2, 1, records) + leak * keep).T[..., None]
    return labels, keep, logits


def as_arrays(labels, keep, logits, target):
    others = np.arange(len(keep)) != target
    shadows = {"shadow_logits": logits[others], "shadow_member": keep[others]}
    return {"labels": labels, "member": keep[target], "target_logits": logits[target], **shadows}


def write_experiments(root, labels, keep, logits):
    for number, (member, own) in enumerate(zip(keep, logits, strict=True)):
        (home := root / f"experiment-{number}_{len(keep)}").joinpath("logits").mkdir(parents=True)
        (home / "hparams.json").write_text(json.dumps({"arch": "wrn28-2", "seed": number, "expid": number}))
        np.save(home / "keep.npy", member)
        np.save(home / "logits/0000000090.npy", -own[:, None])
        np.save(home / "logits/0000000100.npy", own[:, None])
    np.save(root / "y_train.npy", np.r_[labels, labels])
    return root


@pytest.mark.parametrize(("name", "target"), [("", 10), ("experiment-2_11", 2)])
def test_the_scripts_folders_give_the_same_arrays_scores(name, target, tmp_path):
    case = balanced(models=11)
    report = jaxpriv.attack(write_experiments(tmp_path, *case) / name)
    assert report.findings == jaxpriv.attack(as_arrays(*case, target)).findings
    assert f"The target is experiment-{target}_11 at epoch 100" in report.notes[0]


def overwrite(name, values):
    return lambda root: np.save(root / name, values)


def checkpoint(root):
    (root / "experiment-3_4/ckpt").mkdir()
    (root / "experiment-3_4/ckpt/0000000110.npz").touch()


LAST = "experiment-1_4/logits/0000000100.npy"
BAD_EXPERIMENTS = {
    "no y_train.npy": lambda root: (root / "y_train.npy").unlink(),
    "y_train.npy: it has 59 labels for 60": overwrite("y_train.npy", np.zeros(59)),
    "count from 1": overwrite("y_train.npy", np.arange(60) % 3 + 1),
    "experiment-1_4: it has no logits": lambda root: shutil.rmtree(root / "experiment-1_4/logits"),
    "experiment-1_4/keep.npy: there is no such file": lambda root: (root / "experiment-1_4/keep.npy").unlink(),
    r"keep.npy: it has shape \[30\]": overwrite("experiment-1_4/keep.npy", np.arange(30)),
    "only true and false": overwrite("experiment-1_4/keep.npy", np.arange(60)),
    "has 60 records, 2 queries and 2 classes, but": overwrite(LAST, np.full((60, 1, 2, 2), 3.0)),
    r"shape \[60, 2, 2, 3\]": overwrite(LAST, np.ones((60, 2, 2, 3))),
    f"{LAST}: ": overwrite(LAST, np.array([None] * 60)),
    "end at epochs 90, 100": lambda root: (root / LAST).unlink(),
    "differ in arch": lambda root: (root / "experiment-1_4/hparams.json").write_text('{"arch": "cnn"}'),
    "mine is not named like": lambda root: (root / "experiment-1_4").rename(root / "mine"),
    "trained to epoch 110": checkpoint,
}


@pytest.mark.parametrize("message", BAD_EXPERIMENTS)
def test_doubtful_experiments_are_refused(message, tmp_path):
    BAD_EXPERIMENTS[message](write_experiments(tmp_path, *balanced()))
    with pytest.raises(jaxpriv.InputError, match=message):
        jaxpriv.attack(tmp_path)


@pytest.mark.parametrize(("leak", "planned", "trained"), [(0, 8, 8), (0.5, 8, 8), (0.5, 10, 9)])
def test_a_balanced_table_does_not_bias_lira(leak, planned, trained):
    """Three shadows a side either way. With the counts left uneven, the AUC is 0.02 or more too low."""

    def auc(arrays):
        found = signals(models_in_arrays(ArraysInMemory(arrays)))
        assert set(found.member[1:].sum(axis=0)) == {3} == {found.shadows / 2}
        return roc_auc_score(arrays["member"], lira.online(found, AttackSettings())[0])

    labels, keep, logits = balanced(planned, 20_000, leak, classes=2)
    paired = outputs(20_000, shadows=6, leak=leak, classes=2)
    assert auc(as_arrays(labels, keep[:trained], logits[:trained, :, 0], 0)) == pytest.approx(auc(paired), abs=0.015)


def test_balancing_a_table_keeps_each_value_with_its_side_and_hides_no_repeat():
    labels, keep, logits = balanced(8, leak=100)
    found = signals(models_in_arrays(ArraysInMemory(as_arrays(labels, keep, logits, 0))))
    assert ((found.values["scaled_logit"][..., 0] > 50) == found.member).all()
    logits[7] = logits[6]
    assert signals(models_in_arrays(ArraysInMemory(as_arrays(labels, keep, logits, 0)))).shadows == 7


def test_shadows_drawn_by_coin_are_all_kept():
    labels, _, logits = balanced(25)
    keep = np.random.default_rng(1).random((25, 60)) < 0.5
    assert signals(models_in_arrays(ArraysInMemory(as_arrays(labels, keep, logits, 0)))).shadows == 24


def test_both_kinds_of_folder_are_read_from_a_bucket(bucket, tmp_path):  # noqa: F811
    save(model_files(), tmp_path / "files")
    write_experiments(tmp_path / "experiments", *balanced())
    for name in list_files(as_path(tmp_path)):
        copy_file(as_path(tmp_path / name), as_path(bucket) / name)
    for name in ("files", "experiments/experiment-1_4"):
        assert jaxpriv.attack(f"{bucket}/{name}") == jaxpriv.attack(tmp_path / name)


@pytest.mark.parametrize("read", [models_in_files, models_in_experiments])
def test_a_folder_is_read_a_model_at_a_time(read, tmp_path):
    case = balanced(24, 100, classes=200)
    if read is models_in_files:
        save(model_files(as_arrays(*case, 0)), tmp_path)
    else:
        write_experiments(tmp_path, *case)
    tracemalloc.start()
    try:
        assert signals(read(tmp_path)).shadows == 22
        assert tracemalloc.get_traced_memory()[1] < case[2].nbytes / 3
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_the_command_fails_a_leaky_experiment_and_passes_a_sound_one(tmp_path):
    for leak, code in ((2, 3), (0, 0)):
        root = write_experiments(tmp_path / str(leak), *balanced(16, 4000, leak))
        assert command("attack", ".", "--out", tmp_path / "out", cwd=root / "experiment-0_16").returncode == 0
        gated = command("gate", tmp_path / "out")
        assert (gated.returncode, "The target is experiment-0_16" in gated.stdout) == (code, True)
    assert len(scores(jaxpriv.gate(tmp_path / "out"))) == 7
