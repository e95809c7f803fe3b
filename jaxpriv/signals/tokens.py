"""What one pass of a language model and of its base says about each token of a text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Predictions:
    """One model's predictions of n tokens. Each array is [n].

    Attributes:
        log_prob: Of the true token.
        mean: The expected log-probability over the vocabulary.
        variance: Its variance.
        correct: Whether the true token is the likeliest.
    """

    log_prob: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    correct: np.ndarray

    def at(self, chosen: np.ndarray | slice) -> "Predictions":
        """Those of the tokens that `chosen` indexes."""
        return Predictions(*(values[chosen] for values in vars(self).values()))


@dataclass(frozen=True)
class TokenSignals:
    """The tuned model's and its base's predictions of one text. `divergence` [n] is KL(base || target).

    No run's folder holds these unencrypted: with the public base at hand, its log-probabilities spell out the text.
    """

    target: Predictions
    base: Predictions
    divergence: np.ndarray

    @property
    def gain(self) -> np.ndarray:
        """How much likelier the target finds each token than the base does, in nats."""
        return self.target.log_prob - self.base.log_prob

    def at(self, chosen: np.ndarray | slice) -> "TokenSignals":
        """Those of the tokens that `chosen` indexes."""
        return TokenSignals(self.target.at(chosen), self.base.at(chosen), self.divergence[chosen])


def concatenate_signals(parts: Sequence[TokenSignals]) -> TokenSignals:
    """The signals of consecutive stretches of one text, as one."""
    if len(parts) == 1:
        return parts[0]

    def predictions(stretches: Sequence[Predictions]) -> Predictions:
        return Predictions(
            np.concatenate([part.log_prob for part in stretches]),
            np.concatenate([part.mean for part in stretches]),
            np.concatenate([part.variance for part in stretches]),
            np.concatenate([part.correct for part in stretches]),
        )

    return TokenSignals(
        target=predictions([part.target for part in parts]),
        base=predictions([part.base for part in parts]),
        divergence=np.concatenate([part.divergence for part in parts]),
    )
