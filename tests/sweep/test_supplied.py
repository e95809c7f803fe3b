import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from flax.training import train_state
from scipy import special

import jaxpriv
from jaxpriv.classifiers.inputs import Objects, load_inputs
from jaxpriv.classifiers.study import prepare_audit
from jaxpriv.compute.devices import Layout
from jaxpriv.inputs.labelled.examples import make_examples
from jaxpriv.models.catalog import build_model
from jaxpriv.storage import as_path
from jaxpriv.sweep.supplied import fit_weights, read_checkpoint
from tests import user_code
from tests.cases import blobs, scores, small_config

X, Y = blobs()


class State(train_state.TrainState):
    batch_stats: dict


def save(path, tree):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path, tree)
    return path


@pytest.fixture(scope="module")
def variables():
    fresh = user_code.Linen(3).init(jax.random.key(5), X, train=False)
    return jax.tree.map(lambda leaf: leaf + 0.1, fresh)


def logits_of(source, supplied):
    built = build_model(source, make_examples({"x": X, "y": Y}))
    return built.model.logits(fit_weights(supplied, built.shapes), X)


@pytest.mark.parametrize("form", ["variables", "sharded", "train state", "manager", "with text"])
def test_linen_checkpoints_load_in_their_usual_forms(form, variables, tmp_path):
    if form == "manager":
        with ocp.CheckpointManager(
            tmp_path / "saved", options=ocp.CheckpointManagerOptions(step_prefix="step")
        ) as manager:
            for step, tree in ((9, jax.tree.map(np.zeros_like, variables)), (10, variables)):
                manager.save(step, args=ocp.args.StandardSave(tree))
    elif form == "with text":
        ocp.PyTreeCheckpointer().save(tmp_path / "saved", {"model": variables, "config": {"name": "a"}})
    elif form == "train state":
        save(tmp_path / "saved", State.create(apply_fn=None, tx=optax.adam(1), **variables))
    else:
        save(tmp_path / "saved", Layout(4, 1).share(variables) if form == "sharded" else variables)
    found = logits_of(user_code.Linen, read_checkpoint(as_path(tmp_path / "saved")))
    np.testing.assert_allclose(found, user_code.Linen(3).apply(variables, X, train=False), atol=1e-5)


def test_an_nnx_module_and_its_checkpoint_load(tmp_path):
    module = user_code.Nnx(3, nnx.Rngs(7))
    module(X)
    module.eval()
    apart = {"params": nnx.state(module, nnx.Param), "batch_stats": nnx.state(module, nnx.BatchStat)}
    for supplied in (module, apart, read_checkpoint(as_path(save(tmp_path / "saved", nnx.state(module))))):
        np.testing.assert_allclose(logits_of(user_code.Nnx, supplied), module(X), atol=1e-5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda v: v["params"], "lack BatchNorm_0/mean|lack batch_stats"),
        (lambda v: v | {"params": v["params"] | {"Dense_2": {"bias": np.ones(3)}}}, "no place for params/Dense_2/bias"),
        (lambda v: jax.tree.map(lambda leaf: leaf[..., :2], v), r"has shape \[2\], but the model needs \[32\]"),
        (lambda v: jax.tree.map(lambda leaf: leaf * np.nan, v), "diverged"),
        (lambda v: v | {"ema_params": v["params"]}, "several sets of weights"),
        (lambda v: {"w": np.ones(3)}, "they hold w"),
    ],
)
def test_weights_that_do_not_fit_are_refused(variables, spoil, message):
    with pytest.raises(jaxpriv.InputError, match=message):
        logits_of(user_code.Linen, spoil(variables))


def test_a_supplied_target_is_judged_on_its_own_scores(variables, tmp_path):
    (tmp_path / "members.txt").write_text("\n".join(map(str, range(0, 240, 2))))
    target = {"checkpoint": save(tmp_path / "saved", variables), "members": tmp_path / "members.txt"}
    config = small_config(target=target, shadows={"count": 6})
    report = jaxpriv.audit(config, tmp_path / "run", data=(X, Y), model=user_code.Linen)

    rows = report._attack_scores["target"].ids.astype(int)
    assert (report._attack_scores["target"].member == (rows % 2 == 0)).all()
    assert (report.subjects[0].scope, report.findings[0].members) == ("weights", 120)
    expected = special.log_softmax(user_code.Linen(3).apply(variables, X, train=False), axis=1)[rows, Y[rows]]
    np.testing.assert_allclose(scores(report)["loss"][0], expected, atol=1e-5)
    assert report.verdict == "inconclusive"

    by_path = {"target": target["checkpoint"], "members": str(target["members"])}
    same = jaxpriv.audit(config | {"target": {}}, tmp_path / "run", data=(X, Y), model=user_code.Linen, **by_path)
    assert same.findings == report.findings

    variables = jax.tree.map(np.array, variables)
    variables["params"]["Dense_1"]["bias"][0] += 1
    again = jaxpriv.audit(config, tmp_path / "run", data=(X, Y), model=user_code.Linen, target=variables)
    assert again.provenance["models_trained"] == 0
    assert not np.allclose(scores(again)["loss"], scores(report)["loss"])


def test_shadows_may_not_start_from_the_target():
    module = user_code.Nnx(3, nnx.Rngs(7))
    with pytest.raises(jaxpriv.InputError, match="start from the target's own weights"):
        jaxpriv.audit(data=(X, Y), model=module, target=module, members=set(range(100)))


@pytest.mark.parametrize(("others", "left"), [(500, 400), (1100, 1000), (2000, 1700)])
def test_the_population_leaves_the_non_members_that_a_pass_needs(variables, others, left):
    objects = Objects(blobs(3000), user_code.Linen, target=variables, members=np.arange(3000) >= others)
    study = prepare_audit(load_inputs({"shadows": {"population": 0.1}}, None, objects), None).splits
    assert (~study.member[0] & ~study.population).sum() == left
