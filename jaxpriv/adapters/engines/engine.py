"""`Engine`: all that an audit needs of the library that runs its models, besides a `Scorer`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from jaxpriv.adapters.shadows.tuner import ShadowTuner
from jaxpriv.language.measurements.setup import Role, ScoringSetup, TextMeasurement
from jaxpriv.language.scoring.scorer import Scorer
from jaxpriv.progress import Advance
from jaxpriv.runs.store import Store
from jaxpriv.texts.tokens import Encoded
from jaxpriv.verdict.checks import Check

S = TypeVar("S", bound=Scorer)


class Sizes(NamedTuple):
    vocabulary: int
    context: int


class Engine(Protocol[S]):
    """It is given only the scorers that it made. Whatever it cannot do is an `InputError` that names a way forward."""

    @property
    def notes(self) -> Sequence[str]:
        """Sentences for the report."""

    def provenance(self) -> dict[str, Any]:
        """For the report: the `engine`, its `devices`, and any further packages' `versions`."""

    def sizes(self, folder: Path) -> Sizes:
        """Of a whole model, from its config alone."""

    def load_base(self, folder: Path, *, adapter: Path | None, models: int) -> S:
        """The base as its own target. `adapter` will be applied to it, and `models` of its size are held at once."""

    def with_vocabulary(self, scorer: S, rows: int, new_tokens: range) -> S:
        """For what `load_base` gave: the base with so many rows of embeddings, which never learnt `new_tokens`."""

    def with_tuned(self, scorer: S, folder: Path, *, whole: bool) -> S:
        """The same base. The target is the model in `folder` if that is `whole`, and else the adapter there."""

    def with_examples(self, scorer: S, ids: np.ndarray) -> S:
        """The same base. The target is that base with these tokens before every text."""

    def with_base_cache(self, scorer: S, cache: Store | None) -> S:
        """Keeps the base's pass in `cache`, or warns that it cannot."""

    def checks(self, scorer: S) -> list[Check]:
        """What its scores do not cover."""

    def shadow_tuner(self, scorer: S, adapter: Path | None) -> ShadowTuner:
        """For the scorer's target. That came from the folder `adapter`, or else is a whole model."""

    def noisy_losses(self, setup: ScoringSetup[S], role: Role) -> TextMeasurement:
        """For MoPe: each text's mean loss under noisy copies of a model. The target and the base get the same noise."""

    def embedding_gradients(self, setup: ScoringSetup[S], role: Role) -> TextMeasurement:
        """For GradNorm: the length of each text's gradient by its tokens' embeddings."""

    def weight_gradients(self, setup: ScoringSetup[S]) -> TextMeasurement:
        """Likewise by all that the adapter holds, or for a whole model by all its weights."""

    def sample_base(
        self, scorer: S, start: np.ndarray, count: int, tokens: int, *, seed: int, advance: Advance
    ) -> list[np.ndarray]:
        """For canaries: `count` continuations of `start` by the base, at temperature 1, which no end token stops."""

    def self_prompt_reference(
        self, setup: ScoringSetup[S], openers: Sequence[Encoded], samples: int, *, progress: bool
    ) -> Scorer:
        """For SPV: the base, tuned on `samples` of the target's continuations of the `openers`."""
