"""How far two devices' answers lie apart. An answer maps the name of each part to a list of numbers or of texts."""

import math
import statistics

Answer = dict[str, list]


def difference(expected: Answer, found: Answer) -> tuple[float, str]:
    """The largest difference of any part, and that part's name. It is infinite if they cannot be compared."""
    if unmatched := expected.keys() ^ found.keys():
        return math.inf, min(unmatched)
    parts = ((_difference(expected[name], found[name]), name) for name in expected)
    return max(parts, default=(math.inf, "an empty answer"))


def _difference(expected: list, found: list) -> float:
    """For texts, the share that differ. For numbers, the root mean square error over their standard deviation."""
    # One value repeated, such as all zeros, would agree without having checked anything.
    if len(expected) != len(found) or len(set(expected)) < 2:
        return math.inf
    if isinstance(expected[0], str):
        return statistics.fmean(ours != theirs for ours, theirs in zip(expected, found, strict=True))
    if not all(map(math.isfinite, expected + found)):
        return math.inf
    return math.dist(expected, found) / math.dist(expected, [statistics.fmean(expected)] * len(expected))
