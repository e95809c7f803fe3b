"""Running a measurement in pieces, of which a stopped or repeated audit reuses the finished ones."""

from collections.abc import Sequence

import numpy as np

from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.language.measurements.setup import ScoringSetup, TextMeasurement
from jaxpriv.language.scoring.fingerprints import fingerprint_model
from jaxpriv.progress import part_of, track
from jaxpriv.runs.store import Store
from jaxpriv.texts.tokens import Encoded

_TOKENS_IN_A_PIECE = 2**16


def measure_texts(
    name: str,
    measurement: TextMeasurement,
    setup: ScoringSetup,
    texts: Sequence[Encoded],
    store: Store,
    *,
    progress: bool,
) -> dict[str, np.ndarray]:
    models = [(fingerprint_model(model), model.saved is None) for model in setup.models.values()]
    common = (models, setup.tokenizer.hashes, setup.max_tokens, setup.views, measurement.inputs)
    common_print = fingerprint(common)
    piece_of = np.cumsum([len(text.ids) for text in texts]) // _TOKENS_IN_A_PIECE
    pieces = []
    for number in np.unique(piece_of):
        own = [texts[index] for index in np.flatnonzero(piece_of == number).tolist()]
        content = fingerprint(common_print, own)
        pieces.append((f"{content}/{name}", own))

    sizes = {piece: sum(len(text.ids) + 1 for text in own) for piece, own in pieces if not store.has(piece)}
    if sizes:
        measurement.prepare()
    with track(measurement.label, sum(sizes.values()), shown=progress and bool(sizes)) as advance:
        for piece, own in dict(pieces).items():
            if piece in sizes:
                store.write(piece, measurement.measure(own, part_of(advance, sizes[piece])))
    found = [store.read(piece) for piece, _ in pieces]
    return {key: np.concatenate([each[key] for each in found], axis=-1) for key in found[0]}
