"""What the target's gains over its base tell of how it was tuned. Nothing in an adapter's files says so."""

import math
from collections.abc import Sequence

import numpy as np

from jaxpriv.report.evidence import Scored
from jaxpriv.texts.tokens import View

# In nats a token. A tuning on answers alone seldom makes the prompts this much likelier.
_GAIN_OF_TRAINED_PROMPTS = 0.02
# In a light tuning, less is enough.
_SHARE_OF_ANSWERS_GAIN = 0.25


def gains(scored: Scored) -> np.ndarray:
    """[N], by how much the tuning lowered each record's loss, in nats a token. NaN where no token is scored."""
    return scored.measured["base_loss"] - scored.measured["target_loss"]


def likeliest_reading(readings: Sequence[Sequence[Scored]]) -> Sequence[Scored]:
    """The views of the one in which the members gained most."""

    def mean_gain(views: Sequence[Scored]) -> float:
        total, tokens = _total_gain(views[0])
        return total / tokens if tokens else -math.inf

    return max(readings, key=mean_gain)


def trained_views(views: Sequence[Scored], loss_on: View | None) -> Sequence[Scored]:
    """Any answers, and the whole records if the loss counted the prompts too. `loss_on` says so, if it is known."""
    (on_answers, answer_tokens), (on_whole, tokens) = _total_gain(views[0]), _total_gain(views[-1])
    if not answer_tokens:
        return views[-1:]
    if loss_on is None:
        least = min(_GAIN_OF_TRAINED_PROMPTS, _SHARE_OF_ANSWERS_GAIN * abs(on_answers) / answer_tokens)
        loss_on = "whole" if on_whole - on_answers >= least * (tokens - answer_tokens) else "answers"
    return views if loss_on == "whole" else views[:1]


def _total_gain(scored: Scored) -> tuple[float, int]:
    """Over the members' tokens, with their number."""
    rows = scored.split.member & (scored.counts > 0)
    return float((gains(scored) * scored.counts)[rows].sum()), int(scored.counts[rows].sum())
