"""Texts side by side in rows of a few fixed lengths, so that nearly no work goes to padding."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxpriv.compute import devices

_SHORTEST_ROW = 128
# Texts of like length fill a row only if several fit. Past this length, attention costs more than the gaps do.
_LONGEST_SHARED_ROW = 512


class Rows(NamedTuple):
    """The arguments of `Transformer`, each [rows, length]."""

    ids: np.ndarray
    positions: np.ndarray
    segments: np.ndarray


@dataclass(frozen=True)
class Batch:
    """`slots` gives, for each text's number, its place among the rows x length tokens."""

    rows: int
    length: int
    slots: dict[int, slice]

    def fill(self, values: Sequence[np.ndarray] | Mapping[int, np.ndarray | int]) -> np.ndarray:
        """[rows, length] from each text's whole numbers, with 0 for padding."""
        flat = np.zeros(self.rows * self.length, np.int32)
        for text, slot in self.slots.items():
            flat[slot] = values[text]
        return flat.reshape(self.rows, self.length)

    def rows_of(self, texts: Sequence[np.ndarray]) -> Rows:
        """`texts` are the token ids of all texts, also those of other batches."""
        positions = {text: np.arange(slot.stop - slot.start) for text, slot in self.slots.items()}
        segments = {text: text + 1 for text in self.slots}
        return Rows(self.fill(texts), self.fill(positions), self.fill(segments))


def tokens_per_batch() -> int:
    return 512 if devices.on_cpu() else 8192


def padded_length(tokens: int, shortest: int) -> int:
    """The next power of two, and at least `shortest`. Few lengths mean few compiled programs."""
    return max(1 << (tokens - 1).bit_length(), shortest)


def pack(lengths: Sequence[int], bound: int | None = None) -> list[Batch]:
    """Gives every text a slot in one row, longest first.

    Args:
        lengths: Each text's number of tokens. A text of length 0 gets no slot.
        bound: A length that none exceeds. It gives all batches one shape.
    """
    waiting = defaultdict(list)
    for text, size in reversed(list(enumerate(lengths))):
        if size:
            waiting[size].append(text)
    batches = []
    while waiting:
        longest = max(waiting)
        length = padded_length(bound or max(longest, min(4 * longest, _LONGEST_SHARED_ROW)), _SHORTEST_ROW)
        batch = Batch(max(tokens_per_batch() // length, 1), length, {})
        for row in range(batch.rows):
            start = row * length
            for size in _fullest_row(waiting, length):
                batch.slots[waiting[size].pop()] = slice(start, start + size)
                start += size
                if not waiting[size]:
                    del waiting[size]
        batches.append(batch)
    return batches


def _fullest_row(waiting: dict[int, list[int]], length: int) -> list[int]:
    """The longest text's size, and the sizes that best fill the rest of a row. `waiting` lists the texts by size."""
    if not waiting:
        return []
    longest = max(waiting)
    room = length - longest
    sizes = []
    for size in sorted(waiting, reverse=True):
        available = len(waiting[size]) - 1 if size == longest else len(waiting[size])
        sizes += [size] * min(available, room // size)
    return [longest, *_best_subset(sizes, room)]


def _best_subset(sizes: Sequence[int], room: int) -> list[int]:
    """Those of `sizes` whose sum comes closest to `room` without passing it."""
    # Bit t of reachable[i] says that some of the first i sizes add up to t.
    reachable = [1]
    within_room = (2 << room) - 1
    for size in sizes:
        reachable.append((reachable[-1] | (reachable[-1] << size)) & within_room)
        if reachable[-1] >> room:
            break
    chosen = []
    left = reachable[-1].bit_length() - 1
    for index in reversed(range(len(reachable) - 1)):
        if not (reachable[index] >> left) & 1:
            chosen.append(sizes[index])
            left -= sizes[index]
    return chosen
