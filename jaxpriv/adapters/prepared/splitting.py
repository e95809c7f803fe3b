"""A split at random in which no record has a copy or a near copy."""

import itertools
from dataclasses import replace

import numpy as np

from jaxpriv.adapters.holdout import TextSettings, hold_out
from jaxpriv.errors import require
from jaxpriv.inputs.texts.records import Record
from jaxpriv.inputs.texts.split import Split, first_alike, normalised
from jaxpriv.texts.repeats import near_copies, nearly_repeats_earlier


def with_ids(records: list[Record]) -> list[Record]:
    """Records without ids go by their number from 0."""
    return [replace(record, id=record.id or str(row)) for row, record in enumerate(records)]


def split_without_repeats(records: list[Record], settings: TextSettings, seed: int) -> Split:
    """Keeps the first of each set of copies or near copies, and splits the rest by person. The records need ids."""
    # Before the split: removing them from one side alone would make the sides differ.
    first = first_alike([normalised(record.written) for record in records]) == np.arange(len(records))
    records = list(itertools.compress(records, first))
    records = list(itertools.compress(records, ~nearly_repeats_earlier([record.written for record in records])))
    split = hold_out(records, settings, seed, needs_auxiliary=False).split

    # What is left is a non-member that several members hold between them, as with overlapping chunks.
    covered = near_copies([record.written for record in split.records], split.member) & ~split.member
    require(
        (~split.member & ~covered).any(),
        "the members hold nearly all the text of every held-out record. Give the records that overlap the same "
        "group, with --field group=NAME.",
    )
    return split.subset(~covered)
