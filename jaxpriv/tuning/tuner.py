"""A whole tuning: which examples each update takes, and the loop over the updates."""

import math
import secrets
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.sharding import Mesh

from jaxpriv import hosts
from jaxpriv.compute import devices
from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.compute.model import PyTree
from jaxpriv.compute.placement import first_copy, place, whole_mesh
from jaxpriv.compute.trees import by_path
from jaxpriv.defenses import dp_sgd
from jaxpriv.dp.guarantee import DpGuarantee
from jaxpriv.errors import DivergedError
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.progress import track
from jaxpriv.seeds import Purpose, generator
from jaxpriv.stopping import held_back
from jaxpriv.training.loop import TrainState
from jaxpriv.tuning.batches import BatchShape, Unit, choose_batch_shape, pack_update
from jaxpriv.tuning.checkpoints import Checkpoint, Checkpoints
from jaxpriv.tuning.examples import Example, group_units
from jaxpriv.tuning.gradients import Noise
from jaxpriv.tuning.losses import Network, Npo
from jaxpriv.tuning.settings import PrivacySettings, TuneSettings
from jaxpriv.tuning.step import (
    Hyperparameters,
    check_trainable,
    fingerprint_step,
    first_state,
    fitting_network,
    shard_rows,
    take_step,
    within_memory,
)
from jaxpriv.tuning.trainable import Trainable

_SECONDS_BETWEEN_CHECKPOINTS = 60
_RECENT_STEPS = 10
_SAMPLE_UPDATES = 16


@dataclass(frozen=True)
class Tuned:
    """`seen` numbers the examples that it could have learnt from. `dp` is its guarantee."""

    model: LanguageModel
    trained: PyTree
    seen: np.ndarray
    seconds: float
    dp: DpGuarantee | None
    steps: int


@dataclass(frozen=True)
class Goal:
    """Ends a tuning at the first multiple of `every` steps where it is `met`. `name` must change when `met` does."""

    name: str
    every: int
    met: Callable[[LanguageModel], bool]


@dataclass(frozen=True, eq=False)
class Tuning:
    """All that decides the result.

    Attributes:
        examples: Each has a token that counts.
        frozen: Booleans for the entries that must not move.
        shape: Takes the place of the best geometry, so that several tunings share one compiled step.
        npo: Unlearns the examples that have a reference. Each update then takes whole groups.
        section: Where in the config its learning rate stands.
    """

    base: LanguageModel
    trainable: Trainable
    examples: Sequence[Example]
    settings: TuneSettings
    seed: int
    privacy: PrivacySettings | None = None
    frozen: PyTree = None
    shape: BatchShape | None = None
    npo: Npo | None = None
    section: str = "train"

    @cached_property
    def units(self) -> list[list[int]]:
        by_group = self.npo or (self.privacy and self.privacy.unit == "group")
        return group_units(self.examples) if by_group else [[number] for number in range(len(self.examples))]

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.units) / self.settings.update_size)

    def steps(self, epochs: float | None = None) -> int:
        return math.ceil(round((self.settings.epochs if epochs is None else epochs) * self.steps_per_epoch, 6))

    @property
    def guarantee(self) -> DpGuarantee | None:
        """That of the whole tuning, which its noise is chosen for."""
        if not self.privacy:
            return None
        return self.privacy.guarantee(
            units=len(self.units),
            batch_size=self.settings.update_size,
            steps=self.steps(),
            unit=self.privacy.unit or "record",
        )

    @cached_property
    def fingerprint(self) -> str:
        """At a constant rate it leaves the epochs out, so that a shorter tuning is the start of a longer."""
        endless = self.settings.schedule == "constant" and not self.privacy
        settings = replace(self.settings, epochs=1 if endless else self.settings.epochs, remat=False)
        start = {key: value for key, value in self.trainable.start.items() if key != "params"}
        trees = by_path([start, self.trainable.fixed.get("lora"), self.frozen])
        return fingerprint(
            fingerprint_step(self.network, self.trainable, self.frozen, private=self.privacy is not None),
            (self.base.hashes, settings, self.seed, self.privacy, self.trainable.dropout, trees, self.units),
            (self.npo, [each.reference is None for each in self.examples]),
            *(np.concatenate([getattr(each, name) for each in self.examples]) for name in ("ids", "counted")),
            np.array([len(each.ids) for each in self.examples]),
        )

    @cached_property
    def mesh(self) -> Mesh:
        return whole_mesh(self.base.devices)

    @cached_property
    def network(self) -> Network:
        settings, trains_head = self.settings, "params" in self.trainable.start
        dropout = self.trainable.dropout > 0
        return Network(
            self.base.architecture, settings.remat, settings.dtype, dropout, trains_head, self.npo, self.mesh
        )

    @cached_property
    def batch_shape(self) -> BatchShape:
        size, count = min(self.settings.update_size, len(self.units)), self.mesh.size
        most = dp_sgd.largest_batch(size / len(self.units), len(self.units)) if self.privacy else size
        longest, random = max(len(each.counted) for each in self.examples), np.random.default_rng(0)
        most_tokens = min(self.settings.batch_size * longest, (1024 if devices.on_cpu() else 16384) * count)
        return self.shape or choose_batch_shape(
            [self._fetch(self._sample(random, size)) for _ in range(_SAMPLE_UPDATES)],
            longest=longest,
            most_examples=sum(sorted(map(len, self.units))[-math.ceil(most) :]),
            most_tokens=max(most_tokens, longest),
            multiple=count,
        )

    def units_at(self, step: int) -> list[Unit]:
        """Under DP they are drawn in secret, since a known sample would void ε."""
        size, (epoch, place) = self.settings.update_size, divmod(step, self.steps_per_epoch)
        if self.privacy:
            return self._fetch(self._sample(_secret_random(), size))
        return self._fetch(self._order(epoch)[place * size :][:size])

    def check(self) -> None:
        """Refuses a tuning that does not fit in memory, or that has no guarantee, before anything is allocated."""
        check_trainable(self.trainable.start, "Tune LoRA of a lower rank, or on fewer modules.")
        _ = self.guarantee

    def run(
        self,
        folder: epath.Path | None,
        *,
        epochs: float | None = None,
        label: str | None = None,
        goal: Goal | None = None,
    ) -> Tuned:
        """Goes on from the last checkpoint under `folder`. `epochs` stops it early, and a `label` shows progress."""
        hosts.gather(None, self.fingerprint)
        self.check()
        name = fingerprint(self.fingerprint, goal.name, goal.every) if goal else self.fingerprint
        steps, checkpoints = self.steps(epochs), Checkpoints(None if folder is None else folder / name)
        with within_memory():
            key = jax.random.key(generator(self.seed, Purpose.MODEL).integers(2**32))
            reached = checkpoints.latest(
                steps, first_state(self.trainable.start, self.frozen, key, self.mesh), self.mesh
            )
            if int(reached.state.step) < steps and not self._meets(goal, reached.state):
                reached = self._train(reached, steps, checkpoints, label, goal)
        return self._result(reached)

    def _meets(self, goal: Goal | None, state: TrainState) -> bool:
        return (
            goal is not None and int(state.step) % goal.every == 0 and goal.met(self._result(Checkpoint(state)).model)
        )

    def _result(self, reached: Checkpoint) -> Tuned:
        trained = first_copy(reached.state.weights.params, self.base.devices)
        steps, seen = int(reached.state.step), np.arange(len(self.examples))
        if not self.privacy:
            units = self._order(0)[: steps * self.settings.update_size]
            seen = np.array(sorted(number for unit in units for number in self.units[unit]), int)
        # Under DP the noise is secret, so only the weights themselves can name the result.
        name = fingerprint(self.fingerprint, steps, *map(np.asarray, jax.tree.leaves(trained) if self.privacy else ()))
        model = self.trainable.model(self.base, trained, name)
        return Tuned(
            model, trained, seen, reached.seconds, self.guarantee.after(steps) if self.guarantee else None, steps
        )

    def _train(
        self, reached: Checkpoint, steps: int, checkpoints: Checkpoints, label: str | None, goal: Goal | None
    ) -> Checkpoint:
        (state, seconds, first_loss), fixed = reached, place(self.trainable.fixed, self.mesh)
        start, dp, recent = int(state.step), self.guarantee, deque[float](maxlen=_RECENT_STEPS)
        network = fitting_network(self.network, state, fixed, *self._arguments(start, dp))
        began = time.monotonic()

        def save(*, last: bool) -> None:
            nonlocal seconds, began
            own = first_copy(state, self.base.devices)
            # Known noise would void ε, so its key is not stored.
            own = own._replace(key_data=np.zeros(2, np.uint32)) if self.privacy else own
            _check_sound(own, int(own.step), recent, first_loss, self.section, last=last)
            checkpoints.save(Checkpoint(own, seconds := seconds + time.monotonic() - began, first_loss), keep=last)
            began = time.monotonic()

        with (
            track(label or "", None if goal else steps - start, shown=label is not None) as advance,
            held_back() as stop,
        ):
            for step in range(start, steps):
                try:
                    if any(hosts.gather(stop(), "step")):
                        raise SystemExit(128 + signal.SIGTERM)
                    arguments = self._keyed(state), fixed, *self._arguments(step, dp)
                except SystemExit:  # Also how the loss of another process arrives.
                    if step > start:
                        save(last=False)
                    raise
                state = take_step(network, *arguments)
                if loss := float(state.loss):  # An update that sampled no one has none.
                    recent.append(loss)
                    first_loss = loss if first_loss is None else first_loss
                last = step + 1 == steps or (math.isfinite(loss) and self._meets(goal, state))
                if last or not math.isfinite(loss) or time.monotonic() - began > _SECONDS_BETWEEN_CHECKPOINTS:
                    save(last=last)
                advance(1)
                if last:
                    break
        return Checkpoint(state, seconds, first_loss)

    def _keyed(self, state: TrainState) -> TrainState:
        if not self.privacy:
            return state
        return state._replace(key_data=place(_secret_random().integers(2**32, size=2, dtype=np.uint32), self.mesh))

    def _arguments(self, step: int, dp: DpGuarantee | None) -> tuple[Any, ...]:
        settings = self.settings
        noise = Noise(dp.clip, dp.noise_multiplier, dp.sampling_rate * len(self.units)) if dp else None
        pool, parts = pack_update(self.units_at(step), self.batch_shape, "units" if dp else settings.average)
        rate, most = settings.learning_rate_at(step, self.steps_per_epoch), None if dp else settings.max_grad_norm
        hyperparameters = Hyperparameters(rate, settings.weight_decay, most or math.inf, self.trainable.dropout, noise)
        return shard_rows(pool, self.mesh), parts, jax.tree.map(np.float32, hyperparameters)

    def _sample(self, random: np.random.Generator, size: int) -> np.ndarray:
        """Under DP, each unit joins by its own coin."""
        units = len(self.units)
        return random.choice(units, random.binomial(units, min(size / units, 1)) if self.privacy else size, False)

    def _order(self, epoch: int) -> np.ndarray:
        return _shuffled(self.seed, epoch, len(self.units))

    def _fetch(self, chosen: np.ndarray) -> list[Unit]:
        return [[self.examples[number] for number in self.units[unit]] for unit in chosen]


def _secret_random() -> np.random.Generator:
    """The same in every process, so that all take one sample and add the noise once."""
    return np.random.default_rng(hosts.by_the_first(secrets.randbits)(128))


@lru_cache(maxsize=1)
def _shuffled(seed: int, epoch: int, count: int) -> np.ndarray:
    return generator(seed, Purpose.FINE_TUNING, epoch).permutation(count)


def _check_sound(
    state: TrainState, step: int, recent: Sequence[float], first: float | None, section: str, *, last: bool
) -> None:
    """Adam's steps are bounded, so a loss can explode and stay finite. It may also recover before the end."""
    loss = float(np.mean(recent or [0.0]))
    finite = math.isfinite(loss) and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.weights.params))
    if not finite or (last and first is not None and loss > 1.5 * first + 1):
        raise DivergedError(
            f"the tuning diverged: its loss went from {first or 0:.3g} to {loss if finite else math.nan:.3g} by step "
            f"{step}. That says nothing about privacy, and no weights were written. Lower {section}.learning_rate."
        )
