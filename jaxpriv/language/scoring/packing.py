"""Texts side by side in rows of a few fixed lengths, so that nearly no work goes to padding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxpriv.compute import devices

_SHORTEST_ROW = 128
# Texts of like length fill a row only if several fit. Past this length, attention costs more than the gaps do.
_LONGEST_SHARED_ROW = 512


@dataclass(frozen=True)
class Batch:
    """`slots` gives, for each text's number, its place among the rows x length tokens."""

    rows: int
    length: int
    slots: dict[int, slice]

    def fill(self, values: Sequence[np.ndarray] | dict[int, np.ndarray]) -> np.ndarray:
        """[rows, length] from each text's whole numbers, with 0 for padding."""
        flat = np.zeros(self.rows * self.length, np.int32)
        for text, slot in self.slots.items():
            flat[slot] = values[text]
        return flat.reshape(self.rows, self.length)

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The `positions` and `segments` of `Transformer`."""
        positions = {text: np.arange(slot.stop - slot.start) for text, slot in self.slots.items()}
        return self.fill(positions), self.fill({text: np.array(text + 1) for text in self.slots})


def tokens_per_batch() -> int:
    return 512 if devices.on_cpu() else 8192


def padded_length(tokens: int, shortest: int) -> int:
    return max(1 << (tokens - 1).bit_length(), shortest)


def pack(lengths: Sequence[int], at_most: int | None = None) -> list[Batch]:
    """Longest first. A text of length 0 gets no slot. `at_most`, a bound on lengths, gives all batches one shape."""
    waiting = defaultdict(list)
    for text, size in reversed(list(enumerate(lengths))):
        if size:
            waiting[size].append(text)
    batches = []
    while waiting:
        longest = max(waiting)
        length = padded_length(at_most or max(longest, min(4 * longest, _LONGEST_SHARED_ROW)), _SHORTEST_ROW)
        batch = Batch(max(tokens_per_batch() // length, 1), length, {})
        for row in range(batch.rows):
            start = row * length
            for size in _fullest_row(waiting, length) if waiting else ():
                batch.slots[waiting[size].pop()] = slice(start, start + size)
                start += size
                if not waiting[size]:
                    del waiting[size]
        batches.append(batch)
    return batches


def _fullest_row(waiting: dict[int, list[int]], length: int) -> list[int]:
    """The longest text's size, and those that best fill the rest: a subset sum, with sets of totals as bits."""
    longest = max(waiting)
    room = length - longest
    sizes = [
        size
        for size in sorted(waiting, reverse=True)
        for _ in range(min(len(waiting[size]) - (size == longest), room // size))
    ]
    totals = [1]
    for size in sizes:
        totals.append((totals[-1] | totals[-1] << size) & ((2 << room) - 1))
        if totals[-1] >> room:
            break
    chosen, left = [longest], totals[-1].bit_length() - 1
    for index in reversed(range(len(totals) - 1)):
        if not totals[index] >> left & 1:
            chosen.append(sizes[index])
            left -= sizes[index]
    return chosen
