"""What every measurement of texts is given."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxpriv.errors import require
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.hf.tokenizer import Tokenizer
from jaxpriv.progress import Advance
from jaxpriv.texts.tokens import Encoded, View


@dataclass(frozen=True)
class ProbeSettings:
    """The constants of the attacks.

    Attributes:
        span_tokens: The length of a span that counts as extracted.
        mope_noise: The standard deviation of MoPe's noise.
        seed: Picks that noise, the neighbours and ReCaLL's prefix.
    """

    span_tokens: int = 32
    mope_noise: float = 0.005
    seed: int = 0

    def __post_init__(self) -> None:
        require(self.span_tokens > 0, "--span-tokens must be at least 1.")
        require(0 < self.mope_noise < math.inf, "--mope-noise must be above 0.")
        require(0 <= self.seed < 2**32, "--seed must be from 0 to 4294967295.")


@dataclass(frozen=True)
class TextAttackSettings:
    """The `attacks` section of a tuning, and the flags of `audit-adapter` with the same names."""

    names: tuple[str, ...] = ("default",)
    span_tokens: int = ProbeSettings.span_tokens
    mope_noise: float = ProbeSettings.mope_noise
    mask_model: str | None = None
    spv_samples: int = 1000

    def __post_init__(self) -> None:
        require(self.spv_samples > 0, "--spv-samples must be at least 1.")
        self.probes(0)

    def probes(self, seed: int) -> ProbeSettings:
        return ProbeSettings(self.span_tokens, self.mope_noise, seed)


@dataclass(frozen=True)
class ScoringSetup:
    target: LanguageModel
    base: LanguageModel
    tokenizer: Tokenizer
    max_tokens: int
    views: tuple[View, ...]
    probes: ProbeSettings

    @property
    def models(self) -> dict[str, LanguageModel]:
        return {"target": self.target, "base": self.base}

    def ended(self, text: Encoded) -> Encoded:
        """The text with its end token, where there is room for one."""
        return text.with_end(self.tokenizer.known_ends(self.base.architecture.vocabulary)).first(self.max_tokens)

    def scored(self, text: Encoded) -> np.ndarray:
        """[views, n] booleans."""
        return np.stack([text.scored(view) for view in self.views])


@dataclass(frozen=True)
class TextMeasurement:
    """`measure(texts, advance)` gives arrays of [views, ...] that join along their last axis from text to text.

    Its calls to `advance` add up to 1. `inputs` is all that it depends on besides the models and the texts, and
    `hashes` are those of further files, for the report. `prepare` is called before any text is measured.
    """

    label: str
    measure: Callable[[Sequence[Encoded], Advance], dict[str, np.ndarray]]
    inputs: object = None
    hashes: dict[str, dict[str, str]] = field(default_factory=dict)
    prepare: Callable[[], object] = lambda: None
