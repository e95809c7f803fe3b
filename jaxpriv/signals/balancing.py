"""Equal numbers of IN and OUT shadows for every record, where unequal ones would skew the attacks.

When a target and its shadows are rows of one balanced table, a member has one IN shadow fewer than a non-member. Its IN
mean is then noisier, and online LiRA ranks it too low. A sweep avoids that by leaving out the target's partner.
"""

import math

import numpy as np

from jaxpriv.signals.table import Signals

_GAP_THAT_MATTERS = 0.25
_STANDARD_ERRORS = 4


def evened(signals: Signals) -> Signals | None:
    """Keeps each record's first shadows on each side, as many as every record has. None if there is no need or no way.

    Attacks only sum over a record's shadows, so those that stay can move up to close the gaps.
    """
    shadows, member = signals.member[1:], signals.member[0, signals.audited]
    counts = shadows[:, signals.audited].sum(axis=0)
    inside, outside = counts.min(), len(shadows) - counts.max()
    if not (inside and outside and _differ(counts[member], counts[~member])) or _has_repeats(signals):
        return None
    kept = np.where(shadows, shadows.cumsum(axis=0) <= inside, (~shadows).cumsum(axis=0) <= outside)
    rows = np.argsort(~np.r_[np.ones((1, kept.shape[1]), bool), kept], axis=0, kind="stable")[: 1 + inside + outside]
    records = np.arange(kept.shape[1])
    values = {name: signals.values[name][rows, records] for name in ("scaled_logit", "correct")}
    return Signals(signals.member[rows, records], signals.population, False, {**signals.values, **values})


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    noise = math.sqrt(first.var() / len(first) + second.var() / len(second))
    return bool(abs(first.mean() - second.mean()) > max(_GAP_THAT_MATTERS, _STANDARD_ERRORS * noise))


def _has_repeats(signals: Signals) -> bool:
    """Moving entries would hide outputs that were saved twice, which the report must find."""
    return len({hash(each.tobytes()) for each in signals.values["scaled_logit"]}) < len(signals.member)
