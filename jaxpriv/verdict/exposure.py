"""How far planted secrets stand out among others of their kind (Carlini et al., arXiv 1802.08232)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxpriv.errors import listing
from jaxpriv.verdict.checks import Check

TITLES = ("Canaries planted", "Number", "Mean exposure in bits", "Highest", "p")

_FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Exposure:
    """The canaries that were planted `repeats` times. With 0 they are the controls, whose mean is about 1.44 bits.

    Attributes:
        bits: Each one's exposure. Above `cap` it is extrapolated.
        p_value: The chance of ranks this good, had they not been planted.
    """

    subject: str
    repeats: int
    bits: list[float]
    cap: float
    p_value: float

    @property
    def planted(self) -> str:
        return f"{self.repeats:,} times" if self.repeats > 1 else ("never", "once")[self.repeats]


def rows(found: Sequence[Exposure]) -> list[list[str]]:
    """Under `TITLES`."""

    def shown(value: float, own: Exposure) -> str:
        return f"{value:.1f}" + " (extrapolated)" * (max(own.bits) > own.cap)

    return [
        [
            own.planted,
            f"{len(own.bits):,}",
            shown(float(np.mean(own.bits)), own),
            shown(max(own.bits), own),
            f"{own.p_value:.2g}",
        ]
        for own in found
    ]


def measure_exposure(subject: str, repeats: np.ndarray, losses: np.ndarray) -> list[Exposure]:
    """`losses` holds the canaries', in the order of `repeats`, and then the alternatives'."""
    own, others = losses[: len(repeats)], np.sort(losses[len(repeats) :])
    # A tie counts against the canary.
    ranks, cap = 1 + np.searchsorted(others, own, side="right"), math.log2(len(others) + 1)
    measured = cap - np.log2(ranks)
    bits = np.where(ranks == 1, np.maximum(_extrapolated(own, others), cap), measured) if 1 in ranks else measured
    # Fisher's method: under no memory each exposure, in nats, is at most exponential.
    return [
        Exposure(
            subject,
            int(level),
            bits[chosen].tolist(),
            cap,
            float(special.gammaincc(chosen.sum(), math.log(2) * measured[chosen].sum())),
        )
        for level in np.unique(repeats)
        for chosen in [repeats == level]
    ]


def check_exposure(found: Sequence[Exposure]) -> Iterator[Check]:
    if not (planted := [each for each in found if each.repeats]):
        return
    exposed = [each for each in planted if each.p_value < _FALSE_ALARMS / len(planted)]
    which = listing(f"{each.planted} ({np.mean(each.bits):.1f} bits)" for each in exposed)
    detail = f"Secrets stand out that were planted {which}." if exposed else "No planted secrets stand out."
    yield Check("exposure", not exposed, detail)


def _extrapolated(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From a skew-normal fit, and at most the 1,074 bits at which its tail underflows."""
    from scipy import stats  # Slow to import.

    if others[0] == others[-1]:
        return np.zeros(len(own))
    return np.minimum(-stats.skewnorm.logcdf(own, *stats.skewnorm.fit(others)) / math.log(2), 1074)
