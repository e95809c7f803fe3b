"""LiRA (Carlini et al., arXiv 2112.03570): Gaussians fitted to each record's scaled logit in the shadows."""

from collections.abc import Iterator

import numpy as np

from jaxpriv.attacks.settings import AttackSettings
from jaxpriv.metrics.outliers import is_wild
from jaxpriv.signals.table import Signals

SHADOWS_FOR_VARIANCE_PER_RECORD = 64
_SMALLEST_SPREAD = 1e-6


def online(signals: Signals, settings: AttackSettings) -> np.ndarray:
    """The log-likelihood ratio of trained against untrained, averaged over queries."""
    fits = zip(
        _standardise(signals, settings, trained=True), _standardise(signals, settings, trained=False), strict=True
    )
    return np.concatenate(
        [
            ((z_out**2 - z_in**2) / 2 + np.log(spread_out / spread_in)).mean(axis=-1)
            for (z_in, spread_in), (z_out, spread_out) in fits
        ]
    )


def offline(signals: Signals, settings: AttackSettings) -> np.ndarray:
    """The z-score against untrained shadows. It orders records as the paper's test does, and never saturates."""
    return np.concatenate([z.mean(axis=-1) for z, _ in _standardise(signals, settings, trained=False)])


def variance_kind(signals: Signals, settings: AttackSettings) -> str:
    """`pooled` or `per_record`."""
    if settings.lira_variance != "auto":
        return settings.lira_variance
    return "per_record" if signals.shadows >= SHADOWS_FOR_VARIANCE_PER_RECORD else "pooled"


def _pooled_variance(mean: np.ndarray, residual: np.ndarray, count: np.ndarray) -> float:
    """From each record's mean, sum of squared residuals and number of shadows, all [N, A].

    Wild records are left out. One would widen its side's Gaussian for all the others, and online LiRA would then
    score a low confidence as it does a high one.
    """
    if count.max() == 1:  # That leaves no residuals, so the spread over records has to stand in.
        return float(mean[~is_wild((mean - np.median(mean)) ** 2)].var())
    usual = ~is_wild(residual / count)
    return float(residual[usual].sum() / count[usual].sum())


def _standardise(
    signals: Signals, settings: AttackSettings, *, trained: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each round's z-scores [targets, N, A] among the shadows on one side, and that side's spread."""
    scaled, audited = signals.values["scaled_logit"], signals.audited
    per_record = variance_kind(signals, settings) == "per_record"

    def powers(model: int) -> np.ndarray:
        values = scaled[model].take(audited, axis=0)
        terms = np.empty((3, *values.shape))
        terms[0] = (signals.member[model].take(audited) == trained)[:, None]
        np.multiply(terms[0], values, out=terms[1])
        np.multiply(terms[1], values, out=terms[2])
        return terms

    for targets, (count, total, squares) in signals.shadow_sums(powers):
        mean = total / count
        residual = np.maximum(squares - total * mean, 0)
        variance = np.asarray(_pooled_variance(mean, residual, count))
        if per_record:
            variance = np.where(count > 1, residual / count, variance)
        spread = np.maximum(np.sqrt(variance), _SMALLEST_SPREAD)
        yield (scaled[targets].take(audited, axis=1) - mean) / spread, spread
