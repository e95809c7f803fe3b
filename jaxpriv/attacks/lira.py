"""LiRA (Carlini et al., arXiv 2112.03570): Gaussians fitted to each record's scaled logit in the shadows."""

from collections.abc import Iterator

import numpy as np

from jaxpriv.attacks.settings import AttackSettings
from jaxpriv.signals.table import Signals

_SHADOWS_FOR_VARIANCE_PER_RECORD = 64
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


def _standardise(
    signals: Signals, settings: AttackSettings, *, trained: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each round's z-scores [targets, N, A] among the shadows on one side, and that side's spread."""
    scaled, audited = signals.values["scaled_logit"], signals.audited
    per_record = settings.lira_variance == "per_record" or (
        settings.lira_variance == "auto" and signals.shadows >= _SHADOWS_FOR_VARIANCE_PER_RECORD
    )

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
        # One shadow a side leaves no residuals, so the spread over records has to stand in.
        variance = np.asarray(residual.sum() / count.sum() if count.max() > 1 else mean.var())
        if per_record:
            variance = np.where(count > 1, residual / count, variance)
        spread = np.maximum(np.sqrt(variance), _SMALLEST_SPREAD)
        yield (scaled[targets].take(audited, axis=1) - mean) / spread, spread
