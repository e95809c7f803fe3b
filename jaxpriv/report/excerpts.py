"""Which tokens of a record leak. These hold its text, so they are made only on request."""

from dataclasses import dataclass

import numpy as np

from jaxpriv.texts.tokens import Encoded


@dataclass(frozen=True)
class Excerpt:
    """For each piece of the text: what it gained over the base in nats, and whether it is in a recited passage.

    A gain is None where nothing was scored.
    """

    subject: str
    id: str
    pieces: list[str]
    gains: list[float | None]
    recited: list[bool]


def make_excerpt(
    subject: str, name: str, text: Encoded, scored: np.ndarray, gains: np.ndarray, recited: np.ndarray
) -> Excerpt:
    """`scored` is [n]; the other two have an entry for each scored token. Tokens within one character are joined."""
    ends = np.maximum.accumulate(text.offsets[:, 1])
    ends[-1] = text.end
    edges, piece_of = np.unique(ends, return_inverse=True)
    owners = piece_of[1:][scored]
    counts, totals, recitals = (np.bincount(owners, each, len(edges)) for each in (None, gains, recited))
    return Excerpt(
        subject,
        name,
        [text.passage.text[start:end] for start, end in zip([0, *edges], edges, strict=False)],
        [round(float(total), 3) if count else None for total, count in zip(totals, counts, strict=True)],
        (recitals > 0).tolist(),
    )
