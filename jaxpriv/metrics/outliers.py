"""Values so far from the rest that one of them would decide a variance."""

import numpy as np

_USUAL_SHARE = 0.99
# Five times the distance. A normal value would have to lie 13 standard deviations out.
_WILD_FACTOR = 25


def is_wild(squares: np.ndarray) -> np.ndarray:
    """True for the squared deviations that are over 25 times the 99th percentile of all. Ordinary data have none.

    >>> is_wild(np.array([1.0, 2.0, 4.0, 1e6])).tolist()
    [False, False, False, True]
    """
    usual = np.quantile(squares, _USUAL_SHARE, method="lower")
    return (squares > _WILD_FACTOR * usual) & (usual > 0)
