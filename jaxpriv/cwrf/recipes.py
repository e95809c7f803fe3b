"""CWRF's stages as recipes, so that a sweep runs them for every shadow. Pruning and the ablations use them too."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxpriv.compute.devices import Layout, Program, compile_for_group
from jaxpriv.compute.fingerprint import fingerprint, fingerprint_computation
from jaxpriv.compute.model import Model, PyTree, Weights
from jaxpriv.compute.rows import take
from jaxpriv.compute.trees import count_entries, split_like
from jaxpriv.cwrf.masks import freeze, rewind, top_mask
from jaxpriv.cwrf.scores import ScoreOptions, ScoreState, initial_score_state, perturb, score_step
from jaxpriv.errors import DivergedError
from jaxpriv.inputs.labelled.plan import model_name
from jaxpriv.progress import Advance
from jaxpriv.seeds import Purpose
from jaxpriv.training.loop import TrainState, initial_state
from jaxpriv.training.loop_recipe import Training, fresh_weights
from jaxpriv.training.method import Method
from jaxpriv.training.recipe import KEY_DATA, Checkpointing, Job


@dataclass(frozen=True)
class Transform:
    """A recipe of one call, `function(key_data, data, *given)`."""

    function: Callable[..., PyTree]
    takes: tuple[PyTree, ...]
    purpose: Purpose
    steps: int = 0
    records_seen: int = 0

    def fingerprint(self, data: PyTree) -> str:
        return fingerprint_computation(self._call, (KEY_DATA, self.takes), data)

    def prepare(self, layout: Layout, data: PyTree) -> "_Transformer":
        # Initial weights are compiled as training compiles them, so that they round alike.
        program = compile_for_group(self._call, (KEY_DATA, self.takes), data, layout, brief=not self.takes)
        return _Transformer(self.purpose, layout, data, program)

    def _call(self, own: PyTree, data: PyTree) -> PyTree:
        return self.function(own[0], data, *own[1])


@dataclass(frozen=True)
class _Transformer:
    purpose: Purpose
    layout: Layout
    data: PyTree
    program: Program

    @property
    def working_bytes(self) -> int:
        return self.program.working_bytes

    def train(
        self,
        jobs: Sequence[Job],
        inputs: PyTree,
        advance: Advance,
        *,
        steps: int | None = None,
        checkpointing: Checkpointing | None = None,
    ) -> PyTree:
        keys = np.stack([job.random(self.purpose)[0] for job in jobs])
        return self.program.run(self.layout.spread((keys, inputs)), self.data)


def initial_weights(model: Model) -> Transform:
    """The very weights that the same job's training starts from."""
    return Transform(lambda key_data, data: fresh_weights(model, key_data, data)[0], (), Purpose.MODEL)


@dataclass(frozen=True)
class Edit:
    """What becomes of the share `rate` of the trained weights. The defaults are CWRF's.

    Attributes:
        select: The highest scores, the lowest, or any.
        to: Their new value.
        tune: Which weights the fine-tuning then moves.
    """

    rate: float
    select: Literal["highest", "lowest", "random"] = "highest"
    to: Literal["initial", "zero"] = "initial"
    tune: Literal["others", "selected"] = "others"

    @property
    def needs_scores(self) -> bool:
        return self.select != "random" and self.rate > 0

    def recipe(self, shapes: Weights) -> Transform:
        """From the trained and initial weights, and scores if it needs them, to new weights and the frozen mask."""
        scores = (score_shapes(shapes),) if self.needs_scores else ()
        return Transform(self._apply, (shapes, shapes, *scores), Purpose.MASK)

    def _apply(
        self, key_data: jax.Array, data: PyTree, trained: Weights, initial: Weights, given: Weights | None = None
    ) -> tuple[Weights, PyTree]:
        if given is None:
            draws = jax.random.uniform(jax.random.wrap_key_data(key_data), (count_entries(trained.params),))
            scores = split_like(draws, trained.params)
        else:
            scores = jax.tree.map(jnp.negative, given.params) if self.select == "lowest" else given.params
        # Under `params`, every leaf counts as trainable whatever the user named it.
        mask = top_mask({"params": scores}, self.rate)["params"]
        values = initial.params if self.to == "initial" else optax.tree.zeros_like(initial.params)
        frozen = mask if self.tune == "others" else jax.tree.map(jnp.logical_not, mask)
        rewound = rewind({"params": trained.params}, {"params": values}, {"params": mask})
        return Weights(rewound["params"], trained.state), frozen


def fine_tuning(method: Method, optimizer: optax.GradientTransformation) -> Training:
    """Takes what an `Edit` gives. One compiled program serves every edit."""
    shapes = method.setup.shapes
    mask = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, bool), shapes.params)

    def resume(key: jax.Array, edited: tuple[Weights, PyTree]) -> TrainState:
        return initial_state(edited[0], freeze(optimizer, edited[1]), key)

    # Its steps read the mask from the state that `resume` makes.
    return Training(method, freeze(optimizer, None), ((shapes, mask),), resume)


def score_shapes(shapes: Weights) -> Weights:
    return Weights(jax.eval_shape(initial_score_state, shapes.params).scores, {})


@dataclass(frozen=True, eq=False)
class Scoring:
    """From the trained and initial weights to PVE, as the `params` of the result. At a `kl_weight` of 0 it is TFO.

    Attributes:
        reference: The positions of the reference records. With none, members are perturbed.
        members: How many a model has, on average.
    """

    model: Model
    shapes: Weights
    options: ScoreOptions
    reference: np.ndarray
    members: int

    @property
    def takes(self) -> tuple[PyTree, ...]:
        return self.shapes, self.shapes

    @property
    def steps(self) -> int:
        return self.options.steps

    @property
    def records_seen(self) -> int:
        return self.steps * sum(self.batch_sizes)

    @property
    def batch_sizes(self) -> tuple[int, int]:
        """Of the members, and of the reference records."""
        size = self.options.batch_size
        return min(size, self.members), min(size, len(self.reference) or self.members) * (self.options.kl_weight > 0)

    def fingerprint(self, data: PyTree) -> str:
        return fingerprint(fingerprint_computation(self._step, self._step_shapes(), data), self.steps, self.reference)

    def prepare(self, layout: Layout, data: PyTree) -> "_Scorer":
        return _Scorer(self, layout, data, compile_for_group(self._step, self._step_shapes(), data, layout))

    def _step(self, own: PyTree, data: PyTree) -> ScoreState:
        tally, state, initial, (key_data, member_rows, reference_rows) = own
        reference = None
        if len(reference_rows):
            x = take(data[0], reference_rows)
            x = x if len(self.reference) else perturb(jax.random.wrap_key_data(key_data), x)
            reference = x, self.model.logits(initial, x)
        apply = functools.partial(_logits, self.model, state)
        return score_step(apply, tally, take(data, member_rows), reference, self.options)

    def _step_shapes(self) -> PyTree:
        rows = (jax.ShapeDtypeStruct((size,), np.int32) for size in self.batch_sizes)
        return (
            jax.eval_shape(initial_score_state, self.shapes.params),
            self.shapes.state,
            self.shapes,
            (KEY_DATA, *rows),
        )


@dataclass(frozen=True)
class _Scorer:
    recipe: Scoring
    layout: Layout
    data: PyTree
    step: Program

    @property
    def working_bytes(self) -> int:
        return self.step.working_bytes

    def train(
        self,
        jobs: Sequence[Job],
        inputs: PyTree,
        advance: Advance,
        *,
        steps: int | None = None,
        checkpointing: Checkpointing | None = None,
    ) -> Weights:
        trained, initial = self.layout.spread(inputs)
        tally = self.layout.spread(ScoreState(trained.params, jax.tree.map(_zeros, trained.params)))
        randoms = [job.random(Purpose.SCORES)[1] for job in jobs]
        total = self.recipe.steps if steps is None else steps
        for _ in range(total):
            draws = [self._draw(job, random) for job, random in zip(jobs, randoms, strict=True)]
            own = tally, trained.state, initial, self.layout.spread(tuple(map(np.stack, zip(*draws, strict=True))))
            tally = jax.block_until_ready(self.step.run(own, self.data))
            advance(1 / total)
        for leaf in map(np.asarray, jax.tree.leaves(tally.scores)):
            if not (finite := np.isfinite(leaf.reshape(len(jobs), -1)).all(axis=1)).all():
                raise DivergedError(
                    f"scoring the weights of {model_name(jobs[finite.argmin()].index)} diverged. "
                    "Lower cwrf.score_learning_rate."
                )
        return Weights(tally.scores, {})

    def _draw(self, job: Job, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        pools = job.members, self.recipe.reference if len(self.recipe.reference) else job.members
        rows = (
            np.resize(random.choice(pool, min(size, len(pool)), replace=False), size).astype(np.int32)
            for pool, size in zip(pools, self.recipe.batch_sizes, strict=True)
        )
        return random.integers(2**32, size=2, dtype=np.uint32), *rows


def _logits(model: Model, state: PyTree, params: PyTree, x: jax.Array) -> jax.Array:
    return model.logits(Weights(params, state), x)


def _zeros(leaf: jax.Array) -> np.ndarray:
    return np.zeros(leaf.shape, np.float32)
