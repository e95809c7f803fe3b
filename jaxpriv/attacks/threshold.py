"""Attacks that read one signal of the target, on the record as it is, and need no shadows."""

import numpy as np

from jaxpriv.attacks.settings import AttackSettings
from jaxpriv.signals.logits import log_confidence
from jaxpriv.signals.table import Signals


def loss(signals: Signals, settings: AttackSettings) -> np.ndarray:
    return log_confidence(signals.of_targets(signals.values["scaled_logit"][..., 0]))


def entropy(signals: Signals, settings: AttackSettings) -> np.ndarray:
    return signals.of_targets(signals.values["entropy"])


def modified_entropy(signals: Signals, settings: AttackSettings) -> np.ndarray:
    return signals.of_targets(signals.values["modified_entropy"])


def gradnorm(signals: Signals, settings: AttackSettings) -> np.ndarray:
    return -signals.of_targets(signals.values["gradnorm"]).astype(np.float64)
