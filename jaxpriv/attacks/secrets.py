"""The passage of a record that gives the most away.

Sampling gives a passage, after the true text before it, with the product of its tokens' probabilities (Hayes et al.,
arXiv 2410.19482). So the scoring pass decides that for every passage, and nothing is generated. A token's *surprisal*
is -log2 of its probability, in bits.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxpriv.signals.tokens import TokenSignals

# A passage is extractable if sampling gives it this often, or if greedy decoding gives it.
LEAST_CHANCE = 0.01

_STEPS_IN_A_BIT = 1024


@dataclass(frozen=True)
class Leak:
    """A passage of a text, and what the tuned model makes of it.

    Attributes:
        start: The first of its tokens, among those that are predicted.
        stop: The one after its last.
        bits: Log2 of how many times likelier it is under the tuned model than under the reference.
        chance: That sampling gives it.
        greedy: Whether greedy decoding gives it.
    """

    start: int
    stop: int
    bits: float
    chance: float
    greedy: bool

    @property
    def extractable(self) -> bool:
        return self.greedy or self.chance >= LEAST_CHANCE


@dataclass(frozen=True)
class Surprisals:
    """Of a text's n predicted tokens. Each array is [n].

    Attributes:
        target: Under the tuned model.
        reference: Under what is known without it, which is at least the base.
        correct: Whether the token is the tuned model's likeliest.
    """

    target: np.ndarray
    reference: np.ndarray
    correct: np.ndarray

    @classmethod
    def unpack(cls, packed: np.ndarray) -> Self:
        """From what `pack_surprisals` gives."""
        return cls(packed[0] / _STEPS_IN_A_BIT, packed[1] / _STEPS_IN_A_BIT, packed[2] > 0)

    def knowing(self, guessing_bits: np.ndarray) -> "Surprisals":
        """With another guess in the reference, wherever that is the better one."""
        return Surprisals(self.target, np.minimum(self.reference, guessing_bits), self.correct)

    def passage(self, start: int, stop: int) -> Leak:
        target = float(self.target[start:stop].sum())
        bits = float(self.reference[start:stop].sum()) - target
        return Leak(start, stop, bits, chance=2**-target, greedy=bool(self.correct[start:stop].all()))

    def worst_passage(self) -> Leak:
        """The extractable passage with the most bits. It is empty if none has any.

        >>> Surprisals(np.array([9.0, 1, 0, 9]), np.array([20.0, 12, 8, 9]), np.zeros(4, bool)).worst_passage()
        Leak(start=1, stop=3, bits=19.0, chance=0.5, greedy=False)
        """
        # Each of these has an entry for every place at which a passage can stop.
        cost = np.concatenate([[0], np.cumsum(self.target)])
        gained = np.concatenate([[0], np.cumsum(self.reference - self.target)])
        mistakes = np.concatenate([[0], np.cumsum(~self.correct)])
        earliest_sampled = np.searchsorted(cost, cost + math.log2(LEAST_CHANCE))
        earliest = np.minimum(earliest_sampled, np.searchsorted(mistakes, mistakes))

        stop = int(np.argmax(gained - _lowest_since(gained, earliest)))
        start = stop - int(np.argmin(gained[earliest[stop] : stop + 1][::-1]))
        return self.passage(start, stop)


def pack_surprisals(signals: TokenSignals) -> np.ndarray:
    """[3, n] 16-bit integers: the target's surprisals and the base's, up to 64 bits, and the target's `correct`."""
    bits = -np.stack([signals.target.log_prob, signals.base.log_prob]) / math.log(2)
    # A model that gives NaN is refused once its losses are read.
    steps = np.clip(np.nan_to_num(bits * _STEPS_IN_A_BIT), 0, np.iinfo(np.uint16).max).round()
    return np.vstack([steps, signals.target.correct]).astype(np.uint16)


def _lowest_since(values: np.ndarray, earliest: np.ndarray) -> np.ndarray:
    """For each place i, the minimum of `values[earliest[i] : i + 1]`, from two windows of a power of two."""
    widths = np.arange(len(values)) - earliest + 1
    lowest = np.empty_like(values)
    window_minima, window = values, 1
    while window <= widths.max():
        places = np.flatnonzero((window <= widths) & (widths < 2 * window))
        lowest[places] = np.minimum(window_minima[earliest[places]], window_minima[places - window + 1])
        window_minima = np.minimum(window_minima[:-window], window_minima[window:])
        window *= 2
    return lowest
