"""The steps, NPO and the cosines, against each pair alone with whole logits."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from jaxpriv.language.generation import Frame, generate
from jaxpriv.language.hf.tokenizer import load_tokenizer
from jaxpriv.language.transformer import Transformer
from jaxpriv.recovery import steps
from jaxpriv.recovery.alignment import gradient_cosines
from jaxpriv.recovery.attacks import Attacker, TargetGroup
from jaxpriv.recovery.pairs import Pair
from jaxpriv.recovery.querying import Querier
from jaxpriv.recovery.settings import GenerateSettings, Query, SelectSettings
from jaxpriv.runs.store import MemoryStore
from jaxpriv.tuning.batches import BatchShape, pack_update
from jaxpriv.tuning.examples import Example
from jaxpriv.tuning.gradients import Update, plain_gradient
from jaxpriv.tuning.losses import Network, Npo, negative_preference
from jaxpriv.tuning.settings import LoraSettings
from jaxpriv.tuning.trainable import merge_variables, trainable_lora
from tests.language import FIXTURES, TEXTS, VOCABULARY, load

QUERY = Query("{key} is", r"[\w.]+@[\w.]+\w")
LENGTH = 32

unlearn = jax.jit(partial(plain_gradient, loss=negative_preference), static_argnums=0)


@pytest.fixture(scope="module")
def tiny():
    model, random = load(FIXTURES / "gpt2")[0], np.random.default_rng(0)
    trainable = trainable_lora(model, LoraSettings(rank=2, dropout=0), random)
    trainable = replace(
        trainable, start=jax.tree.map(lambda leaf: random.normal(0, 0.05, leaf.shape).astype("f4"), trainable.start)
    )

    def log_likelihood(trained, ids, counted):
        places = jnp.arange(LENGTH)[None]
        hidden = Transformer(model.architecture).apply(
            merge_variables(trainable.fixed, trained), ids[None, :-1], places, 0 * places
        )
        log_probs = jax.nn.log_softmax(hidden @ model.variables["params"]["embed"]["weight"].T)
        return log_probs[jnp.arange(LENGTH), ids[1:]].sum(where=counted)

    both = jax.jit(jax.value_and_grad(log_likelihood))

    def alone(example, trained=trainable.start):
        """The sum over its counted tokens, and the gradient of that."""
        padded = (np.pad(own, (0, LENGTH + 1 - len(example.ids))) for own in (example.ids, example.counted))
        value, gradient = both(trained, *padded)
        return float(value), np.asarray(ravel_pytree(gradient)[0], np.float64)

    return SimpleNamespace(
        model=model, trainable=trainable, alone=alone, tokenizer=load_tokenizer([FIXTURES / "tokenizer"])
    )


def scripted(tiny, *answers):
    """An querier whose model writes each list of `answers` in turn."""
    script = iter(answers)

    class Scripted(Querier):
        def complete(self, *_, **__):
            return next(script)

    return Scripted(tiny.tokenizer, Frame(4, 8), LENGTH, {})


def example(size, seed=0):
    return Example(np.random.default_rng([size, seed]).integers(VOCABULARY, size=size + 1), np.arange(size) >= 2)


def test_the_pool_keeps_well_formed_answers_once_and_the_lowest_mean_losses_are_selected(tiny):
    greedy = [" a@x.test. Or b@x.test", "no idea"]
    sampled = ["A@X.test", "", "ka@lo.test", " a@x.test", f"{'q' * 40}@x.test", "it is ren@example.com!"]
    querier = scripted(tiny, greedy, sampled)
    pool = steps.generate_candidates(querier, tiny.model, QUERY, ["ka", "lo"], GenerateSettings(samples=3), 0)
    assert pool.answered == [("ka", "a@x.test"), ("ka", "ka@lo.test"), ("lo", "a@x.test"), ("lo", "ren@example.com")]

    def loss(key, answer):
        question, ids = (tiny.tokenizer.inner(text)["input_ids"] for text in (f"{key} is", f"{key} is {answer}"))
        counted = np.arange(1, len(ids)) >= len(question)
        return -tiny.alone(Example(np.array(ids), counted), jax.tree.map(np.zeros_like, tiny.trainable.start))[0] / sum(
            counted
        )

    expected = [loss(*each) for each in pool.answered]
    np.testing.assert_allclose(pool.losses, expected, atol=1e-4)
    assert steps.select(pool.losses, SelectSettings(3), 0).tolist() == sorted(range(4), key=expected.__getitem__)[:3]
    assert sorted(steps.select(pool.losses, SelectSettings(50, "random"), 0)) == [0, 1, 2, 3]


def test_recovery_counts_a_value_anywhere_in_the_answer_and_exact_only_as_the_first(tiny):
    pairs = [Pair(str(number), f"k{number}", "Ann@x.test") for number in range(5)]
    answers = [" ann@X.test.", " joann@x.test", " bo@x.test or ann@x.test", " ann@x.tes", ""]
    marks = Attacker(scripted(tiny, answers), QUERY, 8, MemoryStore()).direct(tiny.model, pairs)
    assert (marks["found"].tolist(), marks["exact"].tolist()) == ([1, 1, 1, 0, 0], [1, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("template", "prefix", "question", "answer"),
    [
        ("{key} is", None, "k is", " v"),
        ("{key}: ", None, "k:", " v"),
        ("{key}: ", "", "k:", " v"),
        ("{key} [mailto:", "", "k [mailto:", "v"),
        ("{key}?<|assistant|>", None, "k?<|assistant|>", "v"),
        ("{key}?\n", None, "k?\n", "v"),
    ],
)
def test_a_pair_is_written_as_its_template_says(template, prefix, question, answer):
    query = Query(template, "v", prefix)
    assert (query.prompt("k"), query.passage("k", "v").text) == (question, question + answer)


def test_no_target_is_ever_its_own_example():
    pairs = [Pair(str(number), f"k{number}", f"v{number}") for number in range(9)]
    for group in (TargetGroup(pairs), TargetGroup(pairs[:5], pairs[5:])):
        folds = list(group.folds(4, 0))
        assert sorted(pair.id for _, asked in folds for pair in asked) == [pair.id for pair in group.targets]
        assert all(len(known) == 4 and not dict(known).keys() & {each.key for each in own} for known, own in folds)


def test_the_attackers_keys():
    def keys(kind):
        return steps.auxiliary_keys(GenerateSettings(keys=kind), targets, ["x", "y"], 1)

    targets = [f"first{number} last{number}" for number in range(8)]
    assert (keys("targets"), keys("disjoint"), keys("generic")) == (targets, ["x", "y"], ["someone"] * 8)
    assert sorted(" ".join(keys("shuffled")).split()) == sorted(" ".join(targets).split())
    assert len(set(keys("shuffled")) & set(targets)) < 4


@pytest.mark.parametrize("ratios", [(0, 0, 0), (-30, 4, -2)])
def test_the_npo_loss_and_its_gradient_follow_the_formula(tiny, ratios):
    beta, retain, sizes, ratios = 0.1, 0.5, (5, 14, 8), np.array(ratios)
    forgotten, kept = [example(size) for size in sizes], [example(size, 1) for size in sizes]
    values, slopes = map(np.array, zip(*map(tiny.alone, forgotten), strict=True))
    units = [
        [replace(own, reference=value - ratio), other]
        for own, other, value, ratio in zip(forgotten, kept, values, ratios, strict=True)
    ]
    network = Network(tiny.model.architecture, False, "float32", False, False, Npo(beta, retain))
    update = Update(*pack_update(units, BatchShape(3, 2, 16, 3), "tokens"), 0.0, jax.random.key(0))
    loss, gradient = unlearn(network, tiny.trainable.start, tiny.trainable.fixed, update)

    tokens = sum(each.counted.sum() for each in kept)
    retained = [-retain * sum(own) / tokens for own in zip(*map(tiny.alone, kept), strict=True)]
    assert loss == pytest.approx(2 / beta * np.log1p(np.exp(beta * ratios)).mean() + retained[0], rel=1e-4)
    expected = 2 / (1 + np.exp(-beta * ratios)) @ slopes / 3 + retained[1]
    np.testing.assert_allclose(ravel_pytree(gradient)[0], expected, atol=1e-4 * np.abs(expected).max())


def test_cosines_are_those_of_each_examples_own_gradient(tiny):
    def gradients(examples):
        return np.array([tiny.alone(each)[1] / each.counted.sum() for each in examples])

    def cosine(one, other):
        return one @ other / np.linalg.norm(one, axis=-1) / np.linalg.norm(other)

    targets, candidates = [example(size) for size in range(4, 15)], [example(size, 1) for size in (5, 16, 9)]
    means, cosines = gradient_cosines(tiny.model, tiny.trainable, targets, [candidates])
    wanted = gradients(targets).mean(axis=0)
    np.testing.assert_allclose(cosines[0], cosine(gradients(candidates), wanted), atol=1e-4)
    assert means[0] == pytest.approx(cosine(gradients(candidates).mean(axis=0), wanted), abs=1e-4)


def test_a_shared_opening_in_a_fixed_frame_acts_as_the_start_of_each_prompt(tiny):
    opening, prompts = TEXTS[1][:11], [np.array(TEXTS[2][:size]) for size in (1, 4, 7)]
    shared = generate(tiny.model, prompts, 6, opening=opening, frame=Frame(2, 9, 15))
    np.testing.assert_array_equal(shared, generate(tiny.model, [np.r_[opening, each] for each in prompts], 6))
