"""Equal numbers of IN and OUT shadows for every record, where unequal ones would skew the attacks.

A record's IN shadows trained on it, and its OUT shadows did not. When a target and its shadows are rows of one balanced
table, a member has one IN shadow fewer than a non-member. Its IN mean is then noisier, and online LiRA ranks it too
low. A sweep avoids that by leaving out the target's partner.
"""

import math

import numpy as np

from jaxpriv.signals.table import Signals

# Members and non-members differ if their mean numbers of IN shadows lie further apart than both of these.
_SMALLEST_GAP = 0.25
_STANDARD_ERRORS = 4


def balance_shadows(signals: Signals) -> Signals | None:
    """Keeps each record's first IN and OUT shadows, as many of each as every record has.

    Attacks only sum over a record's shadows, so those that stay move up to close the gaps. A row of the result is
    therefore no longer one model.

    Args:
        signals: Those of one target, in row 0, and of its shadows.

    Returns:
        Signals with fewer rows, or None if there is no need or no way to balance them.
    """
    is_member = signals.member[0, signals.audited]
    is_in = signals.member[1:]
    in_counts = is_in[:, signals.audited].sum(axis=0)
    fewest_in = in_counts.min()
    fewest_out = len(is_in) - in_counts.max()
    if not fewest_in or not fewest_out:
        return None
    if not _means_differ(in_counts[is_member], in_counts[~is_member]) or _has_repeated_outputs(signals):
        return None

    kept_shadows = np.where(is_in, is_in.cumsum(axis=0) <= fewest_in, (~is_in).cumsum(axis=0) <= fewest_out)
    records = np.arange(is_in.shape[1])
    kept = np.vstack([np.ones(len(records), bool), kept_shadows])  # The target stays, in row 0.
    rows = np.argsort(~kept, axis=0, kind="stable")[: 1 + fewest_in + fewest_out]
    moved = {name: signals.values[name][rows, records] for name in ("scaled_logit", "correct")}
    return Signals(signals.member[rows, records], signals.population, paired=False, values={**signals.values, **moved})


def _means_differ(first: np.ndarray, second: np.ndarray) -> bool:
    standard_error = math.sqrt(first.var() / len(first) + second.var() / len(second))
    return bool(abs(first.mean() - second.mean()) > max(_SMALLEST_GAP, _STANDARD_ERRORS * standard_error))


def _has_repeated_outputs(signals: Signals) -> bool:
    """Moving entries would hide outputs that were saved twice, which the report must find."""
    distinct = {hash(model.tobytes()) for model in signals.values["scaled_logit"]}
    return len(distinct) < len(signals.member)
