"""Canaries and markers, mixed among the real records of the two files."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxpriv.adapters.engines.engine import Engine
from jaxpriv.adapters.prepared.drawing import (
    MARKER_TOKENS,
    Reader,
    canary_length,
    draw_canaries,
    draw_markers,
    fit_rows,
)
from jaxpriv.adapters.prepared.forms import Namer, find_form
from jaxpriv.adapters.prepared.rows import Row
from jaxpriv.inputs.texts.split import Split
from jaxpriv.progress import track
from jaxpriv.verdict.canaries import HELD_OUT_MARKERS, TRAINING_MARKERS

_MEMBERS_PER_CANARY = 5
_USUAL_CANARIES = (100, 1000)
_FEWEST_MARKER_COPIES = 10


@dataclass(frozen=True)
class Lines:
    """The rows of a file, and each one's id, which is None for a canary or a marker."""

    rows: list[Row]
    ids: list[str | None]


@dataclass(frozen=True)
class Planted:
    """The two files, with every canary, its coin, and every marker."""

    train: Lines
    held_out: Lines
    canaries: list[Row]
    included: list[bool]
    markers: list[Row]


def plant(
    split: Split,
    row_by_id: Mapping[str, Row],
    base: Path,
    engine: Engine[Any],
    reader: Reader,
    *,
    canaries: int | None,
    max_tokens: int,
    seed: int,
    progress: bool,
) -> Planted:
    """Draws the canaries and the markers, and mixes them in.

    Args:
        split: The real records.
        row_by_id: Those records as their file has them.
        base: The folder of the model that writes the canaries.
        engine: Runs that model.
        reader: Gives the tokens that the tuning will see.
        canaries: How many to draw. By default it follows the number of members.
        max_tokens: Where the tuning will cut.
        seed: Picks the texts, the coins and the order of the lines.
        progress: Whether to show progress on standard error.
    """
    members = list(itertools.compress(split.records, split.member))
    member_rows = {name: row_by_id[name] for name in split.ids[split.member].tolist()}
    held_out_rows = {name: row_by_id[name] for name in split.ids[~split.member].tolist()}
    if canaries is None:
        canaries = int(np.clip(len(members) // _MEMBERS_PER_CANARY, *_USUAL_CANARIES))
    # Another split gets other markers, so that weights which were tuned on one folder cannot pass with another.
    random = np.random.default_rng([seed, canaries, *(int(split.content_hash(side), 16) for side in (True, False))])
    form = find_form(members, list(member_rows.values()), reader.fields)
    namer = Namer(list(row_by_id.values()), reader.fields)

    markers = fit_rows(draw_markers(reader, random), MARKER_TOKENS, form, namer, reader, max_tokens)
    drawn = []
    if canaries:
        length = min(canary_length(members, reader), max_tokens)
        with track("Sampling canaries", 1, shown=progress) as advance:
            drafts = draw_canaries(engine, base, reader.tokenizer, canaries, length, random, advance)
        drawn = fit_rows(drafts, length, form, namer, reader, max_tokens)
    included = (random.random(len(drawn)) < 0.5).tolist()

    # What the other records add to a marker's score by chance grows with the square root of their number. Half as many
    # copies are too few for a light tuning to learn.
    copies = max(2 * math.isqrt(len(members)), _FEWEST_MARKER_COPIES)
    in_training = [namer.named(markers[number], form.row) for number in TRAINING_MARKERS * copies]
    in_held_out = [namer.named(markers[number], form.row) for number in HELD_OUT_MARKERS * copies]
    train = _mixed(member_rows, [*itertools.compress(drawn, included), *in_training], random)
    return Planted(train, _mixed(held_out_rows, in_held_out, random), drawn, included, markers)


def _mixed(real: Mapping[str, Row], made_up: Sequence[Row], random: np.random.Generator) -> Lines:
    """In a random order, since a trainer that streams its file does not shuffle it. `real` is by id."""
    rows, ids = [*real.values(), *made_up], [*real, *[None] * len(made_up)]
    order = random.permutation(len(rows))
    return Lines([rows[line] for line in order], [ids[line] for line in order])
