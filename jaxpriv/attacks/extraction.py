"""The verbatim extraction probe (Carlini et al.), at every offset of a record.

Greedy decoding reproduces a span exactly when each of its tokens is the likeliest given the true text before it, so
the scoring pass decides it and nothing is generated.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxpriv.signals.tokens import TokenSignals
from jaxpriv.texts.repeats import window_hashes

_SHORTEST_SPAN = 8
_BY_TARGET, _BY_BASE = 1, 2


@dataclass(frozen=True)
class Extracted:
    """[N] booleans. The last three tell apart the records with a span that the target completes and the base does not.

    Attributes:
        probed: Long enough to test.
        by_target: The target completes a span.
        by_base: The base does.
        rare: Such a span is in no other record.
        repeated: Such a span is in other records too, all on the same side.
        boilerplate: Such a span is mostly text that members and non-members have in common.
    """

    probed: np.ndarray
    by_target: np.ndarray
    by_base: np.ndarray
    rare: np.ndarray
    repeated: np.ndarray
    boilerplate: np.ndarray


def span_length(wanted: int, tokens: int, scored: int) -> int:
    """At most half of a record's tokens and all of those that are scored; 0 if that is too few to mean anything."""
    length = min(wanted, tokens // 2, scored)
    return length if length >= min(wanted, _SHORTEST_SPAN) else 0


def completions(signals: TokenSignals, length: int) -> np.ndarray:
    """[n] bit flags: which of the models complete the span that starts at each token."""
    flags = np.zeros(len(signals.gain), np.uint8)
    if length:
        for model, flag in ((signals.target, _BY_TARGET), (signals.base, _BY_BASE)):
            flags[np.flatnonzero(_window_sums(model.correct, length) == length)] |= flag
    return flags


def extracted_tokens(flags: np.ndarray, length: int) -> np.ndarray:
    """[n] booleans: the tokens of the spans that only the target completes."""
    return _covered(flags == _BY_TARGET, length)[: len(flags)] if length else np.zeros(len(flags), bool)


def probe(
    tokens: Sequence[np.ndarray], flags: Sequence[np.ndarray], lengths: np.ndarray, member: np.ndarray
) -> Extracted:
    """Finds the records that the target recites, and tells rare spans from common ones.

    Args:
        tokens: Each record's scored tokens.
        flags: Each record's `completions`.
        lengths: [N], each record's `span_length`.
        member: [N] booleans.
    """
    by_target, by_base = (np.array([(each & flag).any() for each in flags]) for flag in (_BY_TARGET, _BY_BASE))
    extracted = np.array([(each == _BY_TARGET).any() for each in flags])
    rare, repeated, boilerplate = np.zeros((3, len(member)), bool)
    for length in np.unique(lengths[extracted]).tolist():
        hashes = [window_hashes(each, length) for each in tokens]
        spans_by_side = {side: _distinct_per_record(hashes, member == side) for side in (False, True)}
        for record in np.flatnonzero(extracted & (lengths == length)).tolist():
            side = bool(member[record])
            on_same_side = _occurrences(spans_by_side[side], hashes[record])
            on_other_side = _occurrences(spans_by_side[not side], hashes[record])
            common = 2 * _window_sums(_covered(on_other_side > 0, length), length) > length
            recited = flags[record][: len(common)] == _BY_TARGET
            rare[record] = (recited & ~common & (on_same_side == 1)).any()
            repeated[record] = (recited & ~common & (on_same_side > 1)).any()
            boilerplate[record] = (recited & common).any()
    return Extracted(lengths > 0, by_target, by_base, rare, repeated, boilerplate)


def _distinct_per_record(hashes: list[np.ndarray], chosen: np.ndarray) -> np.ndarray:
    return np.sort(
        np.concatenate([np.zeros(0, np.uint64), *(np.unique(hashes[each]) for each in np.flatnonzero(chosen))])
    )


def _occurrences(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered, values, side="right") - np.searchsorted(ordered, values)


def _window_sums(values: np.ndarray, length: int) -> np.ndarray:
    totals = np.concatenate([[0], np.cumsum(values)])
    return totals[length:] - totals[:-length]


def _covered(starts: np.ndarray, length: int) -> np.ndarray:
    return np.convolve(starts, np.ones(length)) > 0
