"""One update's examples, packed into micro-batches of one shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxpriv.tuning.examples import Example

# Examples that are sampled, and under DP clipped, as one.
Unit = Sequence[Example]

_LONGEST_SHARED_ROW = 256
# What a micro-batch costs beyond its tokens, in tokens: every weight is read once more.
_OVERHEAD = 128
# The length of a row at which attention doubles a token's cost.
_ATTENTION = 4096


@dataclass(frozen=True)
class BatchShape:
    """Up to `parts` micro-batches of `rows` x `length` tokens. A row holds up to `slots` examples."""

    parts: int
    rows: int
    length: int
    slots: int


class Pool(NamedTuple):
    """All but the last three are [parts, rows, length].

    Attributes:
        segments: Each token's slot in its row, from 1, and 0 for padding.
        weights: Each prediction's weight in the loss.
        references: [parts, rows, slots], each example's `reference`, or NaN.
        units: [parts, rows x slots], each slot's unit, counted from 0 in each part.
        goes_on: [parts, rows x slots], for each of a part's units whether it continues as the next part's unit 0.
    """

    ids: np.ndarray
    targets: np.ndarray
    positions: np.ndarray
    segments: np.ndarray
    weights: np.ndarray
    references: np.ndarray
    units: np.ndarray
    goes_on: np.ndarray


def choose_batch_shape(
    samples: Sequence[Sequence[Unit]], *, longest: int, most_examples: int, most_tokens: int, multiple: int
) -> BatchShape:
    """The shape that does these sample updates with the least work. Its rows are a `multiple` of the devices."""
    lengths = [len(example.counted) for units in samples for unit in units for example in unit] or [longest]
    options = []
    for length in {_rounded(longest, 8), *range(_rounded(longest, 32), _LONGEST_SHARED_ROW + 1, 32)}:
        slots = math.ceil(length / np.quantile(lengths, 0.25))
        needed = np.array([len(_fill_rows(units, length, slots)) for units in samples])
        for rows in range(multiple, max(min(most_tokens // length, needed.max()), 1) + multiple, multiple):
            cost = np.ceil(needed / rows).sum() * (rows * length * (1 + length / _ATTENTION) + _OVERHEAD)
            options.append((cost, length, rows, slots))
    _, length, rows, slots = min(options)
    return BatchShape(math.ceil(most_examples / rows), rows, length, slots)


def pack_update(units: Sequence[Unit], batch_shape: BatchShape, average: str) -> tuple[Pool, np.ndarray]:
    """The pool, and the numbers of its parts that are in use, followed by -1.

    `average` is `tokens` or `records` for a mean over the update, or `units` for a sum of each unit's own mean.
    Examples that are to be unlearnt have a mean of their own, in which each counts alike.
    """
    shape, rows = (batch_shape.parts, batch_shape.rows), _fill_rows(units, batch_shape.length, batch_shape.slots)
    ids, targets, positions, segments = np.zeros((4, *shape, batch_shape.length), np.int32)
    weights, owners = np.zeros(ids.shape, np.float32), np.full((*shape, batch_shape.slots), -1)
    references = np.full(owners.shape, np.nan, np.float32)
    everyone = [example for unit in units for example in unit if example.reference is None]
    unlearnt = sum(map(len, units)) - len(everyone)
    tokens = sum(int(example.counted.sum()) for example in everyone)
    for number, row in enumerate(rows):
        start = 0
        for slot, (unit, example) in enumerate(row):
            size, own = len(example.counted), example.counted.sum()
            where = (*divmod(number, batch_shape.rows), slice(start, start + size))
            ids[where], targets[where] = example.ids[:-1], example.ids[1:]
            positions[where], segments[where] = np.arange(size), slot + 1
            total = {"tokens": tokens, "records": own * len(everyone), "units": own * len(units[unit])}[average]
            if example.reference is not None:
                total, references[(*where[:2], slot)] = unlearnt, example.reference
            weights[where], owners[(*where[:2], slot)] = example.counted / total, unit
            start += size
    used, numbers = math.ceil(len(rows) / batch_shape.rows), np.arange(batch_shape.parts, dtype=np.int32)
    owned = _number_units(owners.reshape(batch_shape.parts, -1), used)
    pool = Pool(ids, targets, positions, segments, weights, references, *owned)
    return pool, np.where(numbers < used, numbers, -1)


def _fill_rows(units: Sequence[Unit], length: int, slots: int) -> list[list[tuple[int, Example]]]:
    """Longest first, into the first row with room. Groups stay in order, so that only one is open between parts."""
    waiting = [(number, example) for number, unit in enumerate(units) for example in unit]
    in_order = len(waiting) > len(units)
    rows: list[list[tuple[int, Example]]] = []
    room = np.full(len(waiting), length)
    for number, example in waiting if in_order else sorted(waiting, key=lambda each: -len(each[1].counted)):
        first = max(len(rows) - 1, 0) if in_order else 0
        row = first + int(np.argmax(room[first:] >= len(example.counted)))
        if row == len(rows):
            rows.append([])
        rows[row].append((number, example))
        room[row] = room[row] - len(example.counted) if len(rows[row]) < slots else 0
    return rows


def _number_units(owners: np.ndarray, used: int) -> tuple[np.ndarray, np.ndarray]:
    units, goes_on = np.zeros(owners.shape, np.int32), np.zeros(owners.shape, bool)
    for part in range(used):
        filled = owners[part] >= 0
        present, units[part, filled] = np.unique(owners[part, filled], return_inverse=True)
        goes_on[part, : len(present)] = np.isin(present, owners[part + 1 : part + 2])
    return units, goes_on


def _rounded(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
