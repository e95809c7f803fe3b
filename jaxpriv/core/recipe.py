"""The protocol between a way of training and the sweep that runs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from jaxpriv.core.devices import Layout
from jaxpriv.core.model import PyTree, Weights
from jaxpriv.data.plan import Purpose, generator
from jaxpriv.progress import Advance


@dataclass(frozen=True)
class Job:
    """One model to train: its number in the run, the run's seed, and the positions of its members."""

    index: int
    seed: int
    members: np.ndarray

    def random(self) -> tuple[np.ndarray, np.random.Generator]:
        """The data of this model's JAX key, and its stream for ordering batches."""
        random = generator(self.seed, Purpose.MODEL, self.index)
        return random.integers(2**32, size=2, dtype=np.uint32), random


class Trainer(Protocol):
    """A recipe that is ready to run, on one layout."""

    @property
    def working_bytes(self) -> int:
        """Memory per device while a group trains."""

    def train(self, jobs: Sequence[Job], advance: Advance, *, steps: int | None = None) -> Weights:
        """Trains one full group, and reports its progress as shares of the whole. `steps` stops it early."""


class Recipe(Protocol):
    """Everything between a job and its final weights."""

    @property
    def steps(self) -> int | None:
        """Training steps per model, or None if the recipe is not on jaxpriv's loop and cannot be timed."""

    @property
    def records_seen(self) -> int:
        """Roughly how many records pass through one model's training, which only the progress bar uses."""

    def fingerprint(self, data: PyTree) -> str | None:
        """None if a change could go unnoticed, in which case no work is reused."""

    def prepare(self, layout: Layout, data: PyTree) -> Trainer:
        """`data` is (x, y), shared over the layout."""
