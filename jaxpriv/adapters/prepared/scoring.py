"""What the canaries and markers of a prepared folder add to an audit. Any `Scorer` can score them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxpriv.adapters.inputs import AuditInputs
from jaxpriv.adapters.prepared.drawing import Reader
from jaxpriv.adapters.prepared.folder import Prepared
from jaxpriv.errors import DivergedError
from jaxpriv.language.hf.release import same_weights
from jaxpriv.language.measurements.setup import AnySetup, TextMeasurement
from jaxpriv.language.measurements.stored import measure_texts
from jaxpriv.progress import Advance
from jaxpriv.runs.store import Store
from jaxpriv.texts.tokens import Encoded
from jaxpriv.verdict.canaries import PREPARED_BASE_CHECK, check_markers, measure_canary_bound
from jaxpriv.verdict.checks import Check

_OTHER_BASE = Check(
    PREPARED_BASE_CHECK,
    False,
    "The base's weights are not those that `prepare` was given. If the tuning began from those, a leak may not show.",
)


def with_canaries(
    loaded: AuditInputs, prepared: Prepared, store: Store, *, instructions_as_chat: bool, progress: bool
) -> AuditInputs:
    """Adds the one-run bound, and the checks that the weights come from this folder and its base."""
    setup, manifest = loaded.setup, prepared.manifest
    reader = Reader(setup.tokenizer, setup.scorer.vocabulary, prepared.fields, instructions_as_chat)
    texts = [text.first(setup.max_tokens) for text in reader.encode_rows([*manifest.markers, *manifest.canaries])]
    gains = measure_texts("planted", _summed_gains(setup), setup, texts, store, progress=progress)["gains"]
    if not np.isfinite(gains).all():
        raise DivergedError("a canary's loss is NaN or infinite. A model that has diverged is not a private one.")
    of_markers, of_canaries = np.split(gains, [len(manifest.markers)])

    checks = [check_markers(of_markers)]
    if not same_weights(manifest.base, setup.scorer.of_base().hashes):
        checks.append(_OTHER_BASE)
    bound = measure_canary_bound(of_canaries, np.array(manifest.included), loaded.dp) if manifest.canaries else None
    return dataclasses.replace(loaded, assumptions=[*checks, *loaded.assumptions], canary_bound=bound)


def _summed_gains(setup: AnySetup) -> TextMeasurement:
    """Each text's log-ratio to the base, summed over its answer."""

    def measure(texts: Sequence[Encoded], advance: Advance) -> dict[str, np.ndarray]:
        gains = np.zeros(len(texts))
        for row, signals in setup.scorer.token_signals([text.ids for text in texts], advance):
            gains[row] = signals.gain[texts[row].scored("answers")].sum()
        return {"gains": gains}

    return TextMeasurement("Scoring the canaries", measure, "summed gains")
